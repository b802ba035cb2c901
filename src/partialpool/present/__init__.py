"""What people see and keep: text, files, plots, the report and saved fits."""
