"""Tables, plots, figures and the HTML page, built from stored records."""
