"""ClickHouse: migrations, writes and queries. All SQL lives here."""
