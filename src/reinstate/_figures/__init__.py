"""What findings, figures and tables are made of. Nothing here names an experiment."""
