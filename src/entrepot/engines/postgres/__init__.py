"""The PostgreSQL engine, which uses psycopg 3."""
