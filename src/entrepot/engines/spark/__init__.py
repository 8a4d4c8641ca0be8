"""The Spark engine: Apache Iceberg tables on a cluster, reached through Spark Connect."""
