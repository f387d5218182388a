"""A workbook in which a person reviews a model's answers, or an audit's findings. Nothing here imports torch."""
