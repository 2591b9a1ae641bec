"""Files that hold a sequence of records: TFRecord, lines of text, and records of one length."""
