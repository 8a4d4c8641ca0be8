"""SQL models and data tests: compiling their SQL, keeping their tables current, and running the tests."""
