"""Read the files that users have: text, tables, labelled examples, series and sound."""
