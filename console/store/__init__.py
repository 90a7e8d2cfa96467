"""The SQL database, on SQLite or PostgreSQL: its tables, its migrations, and the queue of writes."""
