"""Tables, figures and the HTML report, from predictions and a LabelSpace."""
