"""What guides a reviewer: drop-downs, colours and a sheet of instructions. Each replaces what an earlier fill left."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from openpyxl.formatting.formatting import ConditionalFormattingList
from openpyxl.formatting.rule import FormulaRule
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter, quote_sheetname
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.worksheet import Worksheet

from mdc_lightning.reporting.workbook.sheet import Sheet, put
from mdc_lightning.reporting.workbook.values import GENERAL, TEXT, Value
from mdc_lightning.tables.guesses import CONFIDENCE, GUESS, SUGGESTION
from mdc_lightning.tables.sheets import CLASSES_SHEET, HELP_SHEET

AMBER, GREEN, BLUE = "FFFFD966", "FFC6EFCE", "FF1F4E9E"
_MOST_CHOICES = 32_767  # Excel lists no more.
_MARK = 'N("mdc")=0'  # Always true. It tells our rules from the person's own.


@dataclass(frozen=True)
class Instruction:
    """A line on the sheet of instructions, whose heading may be in a colour that it explains."""

    heading: str
    text: str
    colour: str | None = None


def add_drop_downs(sheet: Sheet, choices: Mapping[str, Sequence[Value]]) -> None:
    """Offer each label column's classes, and accept any other. A drop-down of the person's own stays instead.

    The classes lie in a hidden sheet, since a list within the rule can hold no commas and only 255 characters.
    """
    validations = sheet.worksheet.data_validations
    theirs = [own for own in validations.dataValidation if CLASSES_SHEET not in (own.formula1 or "")]
    validations.dataValidation = theirs
    lists = _new_sheet(sheet, CLASSES_SHEET)
    lists.sheet_state = "hidden"
    for number, (name, every) in enumerate(choices.items(), 1):
        classes, span = every[:_MOST_CHOICES], CellRange(sheet.span(name))
        if any(not span.isdisjoint(area) for own in theirs for area in own.sqref):
            continue
        for row, value in enumerate(classes, 1):
            put(lists.cell(row, number), value)
        letter = get_column_letter(number)
        source = f"{quote_sheetname(CLASSES_SHEET)}!${letter}$1:${letter}${len(classes)}"
        rule = DataValidation("list", source, sqref=span.coord, allow_blank=True, showErrorMessage=False)
        rule.showInputMessage, rule.prompt = True, _prompt(sheet, name)
        sheet.worksheet.add_data_validation(rule)
        if classes[0].format == TEXT:  # Or a chosen 01 would become 1, and a typed 1/2 a date.
            for cell in sheet.column(name):
                if cell.value is None and cell.number_format == GENERAL:
                    cell.number_format = TEXT


def _prompt(sheet: Sheet, name: str) -> str:
    lines = ["Wrong? Pick or type the class."]
    if name + GUESS in sheet.columns:
        lines.append(f"A right guess? Delete its confidence in column {sheet.letter(name + CONFIDENCE)}.")
    if name + SUGGESTION in sheet.columns:
        lines.append(f"A right label? Delete the suggestion in column {sheet.letter(name + SUGGESTION)}.")
    return " ".join(lines)


def colour_doubtful(sheet: Sheet, name: str, doubtful: Sequence[bool]) -> None:
    """Make these cells of a column amber, and no others. A cell that the person has coloured keeps its colour."""
    amber = PatternFill("solid", start_color=AMBER)
    for cell, is_doubtful in zip(sheet.column(name), doubtful, strict=True):
        fill = cell.fill
        if is_doubtful and fill.fill_type is None:
            cell.fill = amber
        elif not is_doubtful and fill.fill_type == "solid" and fill.start_color.rgb == AMBER:
            cell.fill = PatternFill()


def show_progress(sheet: Sheet, labels: Sequence[str]) -> None:
    """Let a guess be blue until it is corrected or confirmed, and then green. So too a label with a suggestion."""
    theirs, sheet.worksheet.conditional_formatting = sheet.worksheet.conditional_formatting, ConditionalFormattingList()
    rules = sheet.worksheet.conditional_formatting
    for area in theirs:
        for rule in area.rules:
            if not any(_MARK in formula for formula in rule.formula):
                rules.add(str(area.sqref), rule)
    rules.max_priority = max((rule.priority for area in rules for rule in area.rules), default=0)

    def add(name: str, condition: str, **style: object) -> None:
        rules.add(sheet.span(name), FormulaRule([f"AND({_MARK},{condition})"], **style))

    def first_cell(name: str) -> str:
        return f"${sheet.letter(name)}{sheet.rows[0]}"

    green = PatternFill("solid", start_color=GREEN, end_color=GREEN)
    for name in labels:
        label = first_cell(name)
        if name + GUESS in sheet.columns and name + CONFIDENCE in sheet.columns:
            guess, confidence = first_cell(name + GUESS), first_cell(name + CONFIDENCE)
            is_untouched = f'AND({confidence}<>"",{label}&""={guess}&"")'
            add(name, f'{guess}<>"",{is_untouched}', font=Font(italic=True, color=BLUE))
            for column in (name, name + CONFIDENCE):
                add(column, f'{guess}<>"",{label}<>"",NOT({is_untouched})', fill=green)
        if name + SUGGESTION in sheet.columns:
            suggestion, confidence = first_cell(name + SUGGESTION), first_cell(name + SUGGESTION + CONFIDENCE)
            add(name, f'{confidence}<>"",OR({suggestion}="",{label}&""={suggestion}&"")', fill=green)


def add_instructions(sheet: Sheet, instructions: Sequence[Instruction]) -> None:
    """On a sheet of their own, so that the table's first row stays its header."""
    page = _new_sheet(sheet, HELP_SHEET)
    page.column_dimensions["A"].width, page.column_dimensions["B"].width = 22, 100
    page.sheet_view.showGridLines = False
    for row, line in enumerate(instructions, 1):
        heading, text = page.cell(row, 1, line.heading), page.cell(row, 2, line.text)
        heading.alignment = text.alignment = Alignment(vertical="center", wrap_text=True)
        is_blue = line.colour == BLUE
        heading.font = Font(name="Calibri", size=11, bold=True, italic=is_blue, color=BLUE if is_blue else None)
        if line.colour and not is_blue:
            heading.fill = PatternFill("solid", start_color=line.colour)
        page.row_dimensions[row].height = 8 + 15 * (1 + len(line.text) // 100)


def _new_sheet(sheet: Sheet, title: str) -> Worksheet:
    book = sheet.worksheet.parent
    if title in book:
        del book[title]
    return book.create_sheet(title)
