"""The built-in Jinja templates, style sheet and script of the reports."""
