"""Tables as people save them, with errors that name the row and the column."""
