"""What a log line, an Xid or a counter means. The rules are the files in data/."""
