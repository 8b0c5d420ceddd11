"""What the facts call unpicklable is refused, and by just the picklers that they say."""

import pytest

from torchmp_lint.knowledge import builtin_knowledge

FACTS = builtin_knowledge().facts
LINEAR = "torch.nn.Linear(2, 2)"
SAMPLES = {
    "builtins.open": "builtins.open(written('a'), 'rb')",
    "tempfile.TemporaryFile": "tempfile.TemporaryFile()",
    "gzip.open": "gzip.open(compressed('gzip'))",
    "bz2.open": "bz2.open(compressed('bz2'))",
    "tarfile.open": "tarfile.open(archive('a.tar'))",
    "zipfile.ZipFile": "zipfile.ZipFile(archive('a.zip'))",
    "numpy.load": "numpy.load(arrays())",
    "lmdb.open": "lmdb.open('lmdb')",
    "h5py.File": "h5py.File('a.h5', 'w')",
    "anndata.read_h5ad": "anndata.read_h5ad(cells(), backed='r')",
    "sqlite3.connect": "sqlite3.connect(':memory:')",
    "http.client.HTTPSConnection": "load('http.client').HTTPSConnection('localhost')",
    "boto3.client": "boto3.client('s3')",
    "boto3.Session": "boto3.Session()",
    "decord.VideoReader": "decord.VideoReader(video())",
    "av.open": "av.open(video())",
    "rasterio.open": "rasterio.open(raster())",
    "cv2.VideoCapture": "cv2.VideoCapture()",
    "tables.open_file": "tables.open_file('t.h5', 'w')",
    "netCDF4.Dataset": "netCDF4.Dataset('a.nc', 'w')",
    "openslide.OpenSlide": "openslide.OpenSlide(tiled())",
    "tifffile.TiffFile": "tifffile.TiffFile(tiled())",
    "soundfile.SoundFile": "soundfile.SoundFile('a.wav', 'w', 8000, 1)",
    "pyarrow.parquet.ParquetFile": "load('pyarrow.parquet').ParquetFile(parquet())",
    "pysam.FastaFile": "pysam.FastaFile(genome())",
    "pyfaidx.Fasta": "pyfaidx.Fasta(genome())",
    "pyBigWig.open": "pyBigWig.open('a.bw', 'w')",
    "plyvel.DB": "plyvel.DB('level', create_if_missing=True)",
    "duckdb.connect": "duckdb.connect()",
    "sqlalchemy.create_engine": "sqlalchemy.create_engine('sqlite://')",
    "redis.Redis": "redis.Redis()",
    "MeCab.Tagger": "MeCab.Tagger()",
    "cv2.createCLAHE": "cv2.createCLAHE()",
    "threading.Lock": "threading.Lock()",
    "threading.Event": "threading.Event()",
    "threading.local": "threading.local()",
    "threading.Thread": "threading.Thread()",
    "threading.Timer": "threading.Timer(1, builtins.print)",
    "queue.Queue": "queue.Queue()",
    "queue.SimpleQueue": "queue.SimpleQueue()",
    "logging.StreamHandler": "logging.StreamHandler()",
    "mmap.mmap": "mmap.mmap(-1, 4)",
    "csv.reader": "csv.reader([])",
    "weakref.ref": "weakref.ref(builtins.int)",
    "weakref.WeakValueDictionary": "weakref.WeakValueDictionary()",
    "fasttext.train_unsupervised": "fasttext.train_unsupervised(written('words'), minCount=1, bucket=9)",
    "astropy.io.fits.open": "load('astropy.io.fits').open(sky())",
    "wave.open": "wave.open(sound())",
    "subprocess.Popen": "subprocess.Popen([sys.executable, '-c', ''])",
    "sys.stdout": "sys.__stdout__",
    "concurrent.futures.ThreadPoolExecutor": "load('concurrent.futures').ThreadPoolExecutor()",
    "multiprocess.ThreadPool": "load('multiprocess.pool').ThreadPool(1)",
    "PySide6.QtCore.QThread": "load('PySide6.QtCore').QThread()",
    "pymongo.MongoClient": "pymongo.MongoClient(connect=False)",
    "torch.utils.tensorboard.SummaryWriter": "load('torch.utils.tensorboard').SummaryWriter('runs')",
    "google.cloud.storage.Client": "load('google.cloud.storage').Client.create_anonymous_client()",
    "minio.Minio": "minio.Minio('localhost')",
    "httpx.Client": "httpx.Client()",
    "urllib3.PoolManager": "urllib3.PoolManager()",
    "openai.OpenAI": "openai.OpenAI(api_key='none')",
    "elasticsearch.Elasticsearch": "elasticsearch.Elasticsearch('http://localhost:9200')",
    "zmq.Context": "zmq.Context()",
    "pymupdf.open": "pymupdf.open()",
    "fugashi.Tagger": "fugashi.Tagger()",
    "zstandard.ZstdDecompressor": "zstandard.ZstdDecompressor()",
    "lxml.etree.fromstring": "load('lxml.etree').fromstring('<a/>')",
    "imageio.v2.get_reader": "load('imageio.v2').get_reader(tiled())",
    "cv2.VideoWriter": "cv2.VideoWriter()",
    "pyarrow.memory_map": "pyarrow.memory_map(written('mapped'))",
    "safetensors.safe_open": "safetensors.safe_open(weights(), 'np')",
    "SimpleITK.ImageFileReader": "SimpleITK.ImageFileReader()",
    "ctypes.CDLL": "ctypes.CDLL(load('_ctypes').__file__)",
    "struct.Struct": "struct.Struct('i')",
    "rich.console.Console": "load('rich.console').Console()",
    "torch.jit.script": f"torch.jit.script({LINEAR})",
    "torch.jit.trace": f"torch.jit.trace({LINEAR}, torch.ones(2))",
    "torch.jit.load": "torch.jit.load(scripted())",
    "torch.nn.utils.parametrizations.weight_norm": f"torch.nn.utils.parametrizations.weight_norm({LINEAR})",
}
WITHOUT_SAMPLE = {
    "psycopg2.connect": "it needs a database server",
    "onnxruntime.InferenceSession": "it needs an exported model",
    "settings.unpicklable": "it stands for the names in a user's settings",
}


def test_every_unpicklable_fact_has_a_sample():
    sampled = {FACTS[name] for name in (*SAMPLES, *WITHOUT_SAMPLE)}
    assert [name for name, fact in FACTS.items() if "error" in fact.options and fact not in sampled] == []


@pytest.fixture(scope="module")
def refusals(ask_libraries):
    return ask_libraries("pickles.py", SAMPLES)


@pytest.mark.libraries
@pytest.mark.parametrize("name", [*SAMPLES, *WITHOUT_SAMPLE])
def test_it_is_refused_by_all_but_the_named_picklers(refusals, name):
    if why := WITHOUT_SAMPLE.get(name) or refusals[name].get("absent"):
        pytest.skip(f"{name} was not pickled: {why}")
    taken_by = [pickler for pickler, error in refusals[name].items() if not error]
    assert taken_by == FACTS[name].options.get("taken_by", []), refusals[name]
