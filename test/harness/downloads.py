"""`python -m harness.downloads` fetches ahead of time what CI's tests would wait for."""

from concurrent.futures import ThreadPoolExecutor

from .conda import conda_old_minor, conda_pg_config, conda_pgvector
from .kafka import kafka_jars
from .registry import server_program

if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        others = [pool.submit(kafka_jars), pool.submit(server_program)]
        for major in (14, 16, 17, 18):
            conda_pg_config(major)
        conda_old_minor()
        for major in (15, 18):
            conda_pgvector(major)
        for each in others:
            each.result()
