"""A throwaway Spark cluster: a master, two workers and a Connect server, each a process. See `.ci/spark`."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import pytest
from kit import need

from servers import free_port

HOME = Path(__file__).parents[2] / ".tools" / "spark" / "pyspark"
_CATALOGS = 24  # one for each test; more would slow every statement
_SMALL_JVM = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:-UsePerfData"
_LOGGING = """
appender.err.type = Console
appender.err.name = err
rootLogger.level = error
rootLogger.appenderRef.err.ref = err
"""
_FOR_TESTS = {  # a few rows at a time: compiling a query would take longer than running it
    "spark.driver.extraJavaOptions": _SMALL_JVM,
    "spark.executor.extraJavaOptions": _SMALL_JVM,
    "spark.sql.shuffle.partitions": 1,
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": -1,
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.task.maxFailures": 1,
}


@dataclass
class Cluster:
    url: str
    files: Path  # each catalog keeps its tables in the folder of its name
    _numbers: count = field(default_factory=count)

    def catalog(self):
        """An empty catalog that nobody has used."""
        return Catalog(self.url, name := f"lake_{next(self._numbers)}", self.files / name)


@dataclass(frozen=True)
class Catalog:
    url: str
    name: str
    files: Path

    @property
    def preamble(self):
        return f'warehouse = "{self.url}"\ncatalog = "{self.name}"\n'

    def execute(self, statement):
        """Run SQL as a BI tool would, in a session with the cluster's own settings."""
        from pyspark.sql.connect.session import SparkSession

        session = SparkSession(self.url)
        # Its threads are joined when any older session is collected, which can deadlock in mid-call.
        session.client.disable_reattachable_execute()
        try:
            session.sql(f"USE {self.name}")
            return [tuple(row.values()) for row in session.sql(statement).toArrow().to_pylist()]
        finally:
            session.stop()


def _catalogs(folder):
    settings = {}
    for name in (f"lake_{number}" for number in range(_CATALOGS)):
        own = {
            "type": "jdbc",
            "uri": f"jdbc:sqlite:{folder / name}.db?synchronous=OFF&busy_timeout=30000",
            "jdbc.schema-version": "V1",
        }
        settings[f"spark.sql.catalog.{name}"] = "org.apache.iceberg.spark.SparkCatalog"
        settings[f"spark.sql.catalog.{name}.warehouse"] = folder / name
        settings |= {f"spark.sql.catalog.{name}.{key}": value for key, value in own.items()}
    return settings


def _await(port, process, log):
    deadline = time.monotonic() + 300
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    raise RuntimeError(f"Spark did not start:\n{log.read_text()[-3000:]}")


def _end(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # a worker goes with its executor
    process.wait()


@contextmanager
def started(settings):
    with tempfile.TemporaryDirectory(prefix="spark-") as name, ExitStack() as processes:
        folder, master_port, port = Path(name), free_port(), free_port()
        master, log = f"spark://127.0.0.1:{master_port}", folder / "log"
        settings = {
            "spark.ui.enabled": "false",
            "spark.master.rest.enabled": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.executor.memory": "1g",
            "spark.local.dir": folder,
            "spark.connect.grpc.binding.address": "127.0.0.1",
            "spark.connect.grpc.binding.port": port,
            "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
            **_catalogs(folder),
            **settings,
        }
        (folder / "spark-defaults.conf").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
        (folder / "log4j2.properties").write_text(_LOGGING)
        environment = os.environ | {
            "SPARK_HOME": str(HOME),
            "SPARK_CONF_DIR": name,
            "SPARK_SCALA_VERSION": "2.13",
            "SPARK_LOCAL_IP": "127.0.0.1",  # the master and the workers bind their status pages to it too
            "SPARK_DAEMON_MEMORY": "2g",  # a ceiling; the Connect server counts as a daemon too
            "SPARK_DAEMON_JAVA_OPTS": _SMALL_JVM,
        }

        def start(main, *arguments):
            process = subprocess.Popen(
                [
                    *("nice", "-n", "3"),
                    HOME / "bin" / "spark-class",
                    f"org.apache.spark.deploy.{main}",
                    *map(str, arguments),
                ],
                env=environment,
                cwd=folder,
                stdout=processes.enter_context(log.open("a")),
                stderr=subprocess.STDOUT,
                process_group=0,
            )
            processes.callback(_end, process)
            return process

        loopback = ["--host", "127.0.0.1", "--webui-port", 0]
        _await(master_port, start("master.Master", *loopback, "--port", master_port), log)
        for number in (1, 2):
            room = ["--cores", 1, "--memory", "1g", "--work-dir", folder / f"worker_{number}"]
            start("worker.Worker", *loopback, *room, master)
        connect = "org.apache.spark.sql.connect.service.SparkConnectServer"
        driver = ["--master", master, "--class", connect, "spark-internal"]
        _await(port, start("SparkSubmit", *driver), log)
        yield Cluster(f"sc://127.0.0.1:{port}", folder)


@pytest.fixture(scope="session")
def spark_cluster():
    ready = any(HOME.glob("jars/sqlite-jdbc-*.jar")) and shutil.which("java") and find_spec("pyspark")
    need(ready, "Java 17 and entrepot[spark], and run .ci/spark")
    with started(_FOR_TESTS) as cluster:
        yield cluster


@pytest.fixture
def spark(spark_cluster):
    """An empty Iceberg catalog of this test's own."""
    return spark_cluster.catalog()
