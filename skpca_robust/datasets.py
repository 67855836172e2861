"""Loaders for MNIST, Fashion-MNIST and three LIBSVM tables.

Each reads `data_home`, or the folder that ``SKPCA_ROBUST_DATA`` names, or
``~/.cache/skpca_robust``, and downloads into it the files that are missing.
"""

import gzip
import hashlib
import io
import os
import shutil
import zlib
from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar
from urllib.request import urlopen

import numpy as np
from sklearn.datasets import load_svmlight_file
from tqdm.auto import tqdm

__all__ = ["fetch_fashion_mnist", "fetch_libsvm", "fetch_mnist"]

_Content = TypeVar("_Content")
_Home = str | os.PathLike[str] | None
_Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

_URLS = {
    "mnist": "https://storage.googleapis.com/cvdf-datasets/mnist/",
    "fashion-mnist": "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    "libsvm": "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary/",
}
_IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
# SHA-256 of the gunzipped bytes, in that order: mirrors differ in their wrappers.
_DIGESTS = {
    "mnist": (
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
    "fashion-mnist": (
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
}
# Rows, columns and values that are not zero. Copies differ in labels and white space.
_LIBSVM_SIZES = {
    "heart_scale": (270, 13, 3378),
    "mushrooms": (8124, 112, 170_604),
    "a9a": (32561, 123, 451_592),
}
_DAMAGE = (OSError, EOFError, ValueError, zlib.error, HTTPException)


def fetch_mnist(data_home: _Home = None, *, verbose: bool = False) -> _Split:
    """Load MNIST, by LeCun, Cortes and Burges.

    Parameters
    ----------
    data_home : path, default=None
        The folder that holds, or will hold, ``mnist/``.
    verbose : bool, default=False
        Whether to show the progress of downloads.

    Returns
    -------
    X_train, X_test : ndarray of shape (60000, 784) and (10000, 784)
        Pixels in [0, 1], as float32.
    y_train, y_test : ndarray
        Labels from 0 to 9.

    See Also
    --------
    fetch_fashion_mnist : Harder images in the same format.

    References
    ----------
    Y. LeCun, L. Bottou, Y. Bengio and P. Haffner, "Gradient-based learning applied to
    document recognition", Proceedings of the IEEE, 1998.

    Examples
    --------
    >>> from skpca_robust.datasets import fetch_mnist
    >>> X_train, X_test, y_train, y_test = fetch_mnist()
    >>> X_train.shape, y_test.shape
    ((60000, 784), (10000,))
    """
    return _fetch_images("mnist", data_home, verbose)


def fetch_fashion_mnist(data_home: _Home = None, *, verbose: bool = False) -> _Split:
    """Load Fashion-MNIST, by Xiao, Rasul and Vollgraf of Zalando Research.

    Parameters
    ----------
    data_home : path, default=None
        The folder that holds, or will hold, ``fashion-mnist/``.
    verbose : bool, default=False
        Whether to show the progress of downloads.

    Returns
    -------
    X_train, X_test, y_train, y_test : ndarray
        As from :func:`fetch_mnist`.

    See Also
    --------
    fetch_mnist : Handwritten digits in the same format.

    References
    ----------
    H. Xiao, K. Rasul and R. Vollgraf, "Fashion-MNIST: a novel image dataset for
    benchmarking machine learning algorithms", arXiv:1708.07747, 2017.

    Examples
    --------
    >>> from skpca_robust.datasets import fetch_fashion_mnist
    >>> X_train, X_test, y_train, y_test = fetch_fashion_mnist()
    >>> X_test.shape, float(X_test.max())
    ((10000, 784), 1.0)
    """
    return _fetch_images("fashion-mnist", data_home, verbose)


def fetch_libsvm(
    name: str, data_home: _Home = None, *, verbose: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Load a table from the LIBSVM collection of Chang and Lin.

    Parameters
    ----------
    name : {"heart_scale", "mushrooms", "a9a"}
        Statlog (Heart) in [-1, 1]; UCI Mushroom, or UCI Adult as encoded by
        Platt, both binary.
    data_home : path, default=None
        The folder that holds, or will hold, ``libsvm/``.
    verbose : bool, default=False
        Whether to show the progress of downloads.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        Dense, as float64.
    y : ndarray of shape (n_samples,)
        0 for the lower label in the file, and 1 for the higher.

    See Also
    --------
    sklearn.datasets.load_svmlight_file : Reads any file in this format.

    References
    ----------
    C.-C. Chang and C.-J. Lin, "LIBSVM: a library for support vector machines", ACM
    Transactions on Intelligent Systems and Technology, 2011.

    Examples
    --------
    >>> from skpca_robust.datasets import fetch_libsvm
    >>> X, y = fetch_libsvm("heart_scale")
    >>> X.shape
    (270, 13)
    """
    if name not in _LIBSVM_SIZES:
        raise ValueError(f"name must be one of {list(_LIBSVM_SIZES)}, got {name!r}.")
    read = partial(_read_libsvm, size=_LIBSVM_SIZES[name])
    return _fetch("libsvm", name, read, data_home, verbose)


def _fetch_images(folder: str, data_home: _Home, verbose: bool) -> _Split:
    X_train, X_test, y_train, y_test = (
        _fetch(folder, name, partial(_read_idx, digest=digest), data_home, verbose)
        for name, digest in zip(_IDX_FILES, _DIGESTS[folder], strict=True)
    )
    return X_train, X_test, y_train, y_test


def _read_idx(path: Path, digest: str) -> np.ndarray:
    content = gzip.decompress(path.read_bytes())
    if hashlib.sha256(content).hexdigest() != digest:
        raise ValueError("its checksum is wrong")
    if "labels" in path.name:
        return np.frombuffer(content, np.uint8, offset=8).astype(np.int64)
    pixels = np.frombuffer(content, np.uint8, offset=16).reshape(-1, 784)
    return np.divide(pixels, 255, dtype=np.float32)


def _read_libsvm(path: Path, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    n_rows, n_columns, n_values = size
    text = path.read_text(encoding="utf-8-sig")
    X, y = load_svmlight_file(
        io.BytesIO(text.encode()), n_features=n_columns, zero_based=False
    )
    if X.shape[0] != n_rows:
        raise ValueError(f"it has {X.shape[0]} rows, not {n_rows}")
    # A row that is cut short still parses, and some whole copies lack the last newline.
    if not text.endswith("\n") and X.count_nonzero() != n_values:
        raise ValueError("its last row is cut short")
    if len(labels := np.unique(y)) != 2:
        raise ValueError(f"it has {len(labels)} labels, not 2")
    return X.toarray(), (y == y.max()).astype(np.int64)


def _fetch(
    folder: str,
    name: str,
    read: Callable[[Path], _Content],
    data_home: _Home,
    verbose: bool,
) -> _Content:
    home = data_home or os.environ.get("SKPCA_ROBUST_DATA") or "~/.cache/skpca_robust"
    path = Path(home).expanduser() / folder / name
    if path.exists():
        try:
            return read(path)
        except _DAMAGE as error:
            raise OSError(
                f"{path} is damaged ({error}). Delete it to download it again."
            ) from error
    url = _URLS[folder] + name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The file gets its name only once it has been read back whole.
        with TemporaryDirectory(dir=path.parent) as scratch:
            download = Path(scratch, name)
            _download(url, download, verbose)
            content = read(download)
            download.replace(path)
    except _DAMAGE as error:
        raise OSError(
            f"Could not download {url} ({error}). Try again, or put a copy at {path}."
        ) from error
    return content


def _download(url: str, path: Path, verbose: bool) -> None:
    # scikit-learn's fetch_file has neither a timeout nor a progress bar.
    with urlopen(url, timeout=60) as response, path.open("wb") as file:
        progress = {"total": response.length, "desc": path.name, "disable": not verbose}
        with tqdm.wrapattr(response, "read", **progress) as source:
            shutil.copyfileobj(source, file)
        if response.length:
            raise OSError(f"the connection closed {response.length} bytes early")
