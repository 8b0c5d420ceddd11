"""Make objects from expressions, and say what each pickler makes of them. Nothing here uses the network."""

import importlib
import json
import os
import tarfile
import zipfile
from multiprocessing.reduction import ForkingPickler
from pathlib import Path


class Modules(dict):
    """The names in an expression are this file's helpers, or else modules."""

    def __missing__(self, name):
        return globals()[name] if name in globals() else importlib.import_module(name)


def load(module):
    return importlib.import_module(module)


def written(name):
    Path(name).write_bytes(b"text")
    return name


def archive(name):
    (tarfile.open if name.endswith(".tar") else zipfile.ZipFile)(name, "w").close()
    return name


def compressed(module):
    load(module).open(f"empty.{module}", "w").close()
    return f"empty.{module}"


def arrays():
    load("numpy").savez("arrays.npz", a=[1])
    return "arrays.npz"


def cells():
    load("anndata").AnnData(load("numpy").ones((2, 2))).write_h5ad("cells.h5ad")
    return "cells.h5ad"


def sky():
    load("astropy.io.fits").writeto("sky.fits", load("numpy").ones((2, 2)))
    return "sky.fits"


def sound():
    with load("wave").open("sound.wav", "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
    return "sound.wav"


def video():
    av, pixels = load("av"), load("numpy").zeros((32, 32, 3), "uint8")
    with av.open("video.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=5)
        stream.width = stream.height = 32
        for _ in range(5):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return "video.mp4"


def raster():
    load("rasterio").open("a.tif", "w", driver="GTiff", width=1, height=1, count=1, dtype="uint8").close()
    return "a.tif"


def tiled():
    load("tifffile").imwrite("tiled.tif", load("numpy").zeros((32, 32, 3), "uint8"), tile=(16, 16))
    return "tiled.tif"


def genome():
    Path("a.fa").write_text(">a\nACGT\n")
    return "a.fa"


def parquet():
    load("pyarrow.parquet").write_table(load("pyarrow").table({"a": [1]}), "a.parquet")
    return "a.parquet"


def weights():
    load("safetensors.numpy").save_file({"a": load("numpy").ones(1)}, "a.safetensors")
    return "a.safetensors"


def scripted():
    torch = load("torch")
    torch.jit.script(torch.nn.ReLU()).save("relu.pt")
    return "relu.pt"


def refusal(dumps, value):
    try:
        dumps(value)
    except Exception as error:
        return str(error)
    return ""


def attempt(expression):
    try:
        value = eval(expression, {}, Modules())
    except ImportError as error:
        return {"absent": str(error)}
    picklers = {"": ForkingPickler, "dill": load("dill"), "cloudpickle": load("cloudpickle")}
    return {name: refusal(pickler.dumps, value) for name, pickler in picklers.items()}


if __name__ == "__main__":
    # With these, boto3 looks for no credentials of the user's, on disk or from a metadata service.
    os.environ.update(
        AWS_ACCESS_KEY_ID="none",
        AWS_SECRET_ACCESS_KEY="none",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
    )
    question = json.loads(Path("question.json").read_text())
    Path("answer.json").write_text(json.dumps({name: attempt(code) for name, code in question.items()}))
