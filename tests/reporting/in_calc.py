"""Edit a workbook in headless LibreOffice Calc, as a reviewer would. Run it with a Python that can import ``uno``.

Arguments: the workbook, the file to save, and a JSON file with a list of steps on the first sheet:
``["type", "B2", "text"]``, ``["delete", "C2"]`` or ``["sort", "B1"]``.
"""

import json
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import uno
from com.sun.star.beans import PropertyValue
from com.sun.star.connection import NoConnectException

COMMANDS = {"type": ".uno:EnterString", "delete": ".uno:ClearContents", "sort": ".uno:SortAscending"}


def properties(**values):
    return tuple(PropertyValue(Name=name, Value=value) for name, value in values.items())


def connect(office, pipe):
    local = uno.getComponentContext()
    resolver = local.ServiceManager.createInstanceWithContext("com.sun.star.bridge.UnoUrlResolver", local)
    while office.poll() is None:
        try:
            return resolver.resolve(f"uno:pipe,name={pipe};urp;StarOffice.ComponentContext")
        except NoConnectException:
            time.sleep(0.1)
    raise SystemExit("LibreOffice did not start.")


def edit(context, source, target, steps):
    create = context.ServiceManager.createInstanceWithContext
    desktop, dispatcher = (create(f"com.sun.star.frame.{name}", context) for name in ("Desktop", "DispatchHelper"))
    book = desktop.loadComponentFromURL(source.resolve().as_uri(), "_blank", 0, properties(Hidden=True))
    sheet, view = book.Sheets.getByIndex(0), book.CurrentController
    for action, cell, *text in steps:
        view.select(sheet.getCellRangeByName(cell))
        arguments = properties(StringName=text[0]) if text else ()
        dispatcher.executeDispatch(view.Frame, COMMANDS[action], "", 0, arguments)
    book.storeToURL(target.resolve().as_uri(), properties(FilterName="Calc MS Excel 2007 XML"))
    book.close(True)
    desktop.terminate()


def main(source, target, steps):
    pipe = uuid.uuid4().hex
    with tempfile.TemporaryDirectory() as profile:
        options = [f"-env:UserInstallation={Path(profile).as_uri()}", f"--accept=pipe,name={pipe};urp;"]
        office = subprocess.Popen(["soffice", "--headless", "--norestore", *options])
        try:
            edit(connect(office, pipe), source, target, json.loads(steps.read_text()))
            office.wait(60)
        finally:
            office.terminate()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
