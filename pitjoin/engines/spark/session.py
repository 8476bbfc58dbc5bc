"""Finds or starts the SparkSession. This module can be imported without PySpark."""

import os
import shutil
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import cast

lazy from pyspark.sql import SparkSession

from pitjoin.findings import unusable
lazy from pitjoin.engines.spark.cluster import explained

OLDEST = 4, 1
_QUIET = {"spark.ui.showConsoleProgress": "false", "spark.log.level": "FATAL"}


def check_installed() -> None:
    if not find_spec("pyspark"):
        raise unusable("the Spark engine needs PySpark", 'in a clone of pitjoin, run: pip install ".[spark]"')


def check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=f"{home}{os.sep}bin" if home else None):
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise unusable(f"Spark needs Java 17 or 21, and there is none {where}", "run: apt install default-jre-headless")


def session_for(given: object, engine: str = "spark") -> SparkSession:
    """The given session, or the active one, or else what `spark-submit` or SPARK_REMOTE has set up."""
    if engine not in ("auto", "spark"):
        raise unusable(f"a SparkSession was given, but the engine is {engine!r:.60}", 'use engine="spark"')
    check_installed()
    if given is not None and not hasattr(given, "createDataFrame"):
        raise unusable(f"`spark` is a {type(given).__name__}, not a SparkSession", "give a session, or leave it out")
    session = cast("SparkSession | None", given) or SparkSession.getActiveSession() or _started(None, {})
    if tuple(map(int, session.version.split(".")[:2])) < OLDEST:
        raise unusable(f"Spark {session.version} is too old", f"use {OLDEST[0]}.{OLDEST[1]} or later")
    return session


@contextmanager
def own_session(master: str | None) -> Iterator[SparkSession]:
    """A session for one command, which keeps its log to itself and is stopped afterwards."""
    check_installed()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pyspark")
        session = _started(master, _QUIET)
        try:
            yield session
        finally:
            session.stop()  # in PySpark 4.1, a Connect session is not a context manager


def _started(master: str | None, settings: Mapping[str, str]) -> SparkSession:
    builder = SparkSession.Builder()
    remote = master.startswith("sc://") if master else "SPARK_REMOTE" in os.environ
    if master:
        builder = builder.remote(master) if remote else builder.master(master).appName("pitjoin")
    if not remote:
        builder = builder.config(map=dict(settings))
        if "PYSPARK_GATEWAY_PORT" not in os.environ:
            check_java()
        if not master or master.startswith("local"):
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    with explained():
        return builder.getOrCreate()
