"""An export with the real encoders, by command and by request: python -m benchmarks.serving"""

import base64
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil
import requests

from benchmarks.measure import measure
from benchmarks.side_by_side import launch, warm_plan


@contextmanager
def serving(model: str | Path) -> Iterator[str]:
    """The address for requests to `mlflow models serve`, once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    scripts = Path(sys.executable).parent
    line = [scripts / "mlflow", "models", "serve", "-m", model, "--env-manager", "local", "--port", str(port)]
    settings = {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}", "MLFLOW_DISABLE_TELEMETRY": "true"}
    server = psutil.Popen(line, env=os.environ | settings, stdout=subprocess.DEVNULL)
    try:
        for _ in range(1800):
            assert server.poll() is None
            try:
                requests.get(f"http://127.0.0.1:{port}/ping", timeout=60)
                break
            except requests.ConnectionError:
                time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/invocations"
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()


def _request_seconds(address: str, posts: list[dict[str, str]]) -> float:
    started = time.perf_counter()
    requests.post(address, json={"dataframe_records": posts}, timeout=600).raise_for_status()
    return time.perf_counter() - started


def main(folder: Path) -> None:
    space = {"model": "bpmf", "params": {"epochs": 1}, "search": {"confirm_seeds": 0}}
    posts = warm_plan(space).corpus.posts[["id", "text", "image"]][:120]
    launch(space, folder)
    print(f"export: {measure(['search.export', 'study'], folder).seconds:.1f} s")
    posts[:1].to_csv(folder / "post.csv", index=False)
    predict: list[object] = ["search.predict", "study/model", "post.csv"]
    print(f"predict, one post that is in the cache: {measure(predict, folder).seconds:.1f} s")
    os.environ["FUSION_SEARCH_CACHE"] = str(folder / "empty")
    print(f"predict, one new post: {measure(predict, folder).seconds:.1f} s")

    records = [
        {"text": text, "image": base64.b64encode(Path(image).read_bytes()).decode()}
        for text, image in zip(posts["text"], posts["image"], strict=True)
    ]
    started = time.perf_counter()
    with serving(folder / "study" / "model") as address:
        print(f"starting the server: {time.perf_counter() - started:.1f} s")
        print(f"a request with one post: {median(_request_seconds(address, [post]) for post in records[:20]):.2f} s")
        print(f"a request with 100 posts: {_request_seconds(address, records[20:]):.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
