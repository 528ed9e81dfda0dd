"""CTs as archives send them."""

import io
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate

from ml_engine.errors import InputError
from ml_engine.formats.ct import read_ct
from ml_engine.formats.dicom import open_dicom
from ml_engine.formats.pixels import read_frames

ENCODERS = {
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True),
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, predictor=1, bitspersample=16),
    uid.JPEGLosslessP14: partial(imagecodecs.jpeg8_encode, lossless=True, predictor=6, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
}


@pytest.fixture(scope="module")
def hu(phantom):
    return np.random.default_rng(0).integers(-1024, 2000, (2, *phantom.hu.shape[1:]), np.int16)


@pytest.fixture
def compressed(files, edited):
    def make(images, syntax, encode=None, **elements):
        def pack(image, dataset):
            dataset.file_meta.TransferSyntaxUID = syntax
            dataset.PixelData = encapsulate([(encode or ENCODERS[syntax])(image)], fragments_per_frame=2)
            dataset["PixelData"].is_undefined_length = True

        return [
            edited(files[f"CT.00{n}.dcm"], partial(pack, one), **elements) for n, one in enumerate(images)
        ]

    return make


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("stored", ["unsigned", "signed", "signed in 12 bits"])
def test_a_losslessly_compressed_ct_reads_exactly(hu, compressed, syntax, stored):
    signed = {"PixelRepresentation": 1, "RescaleIntercept": 0}
    if stored == "unsigned":
        slices = compressed((hu + 1024).astype("u2"), syntax)
    elif stored == "signed":  # of these, only JPEG 2000 knows of signs
        slices = compressed(hu if syntax == uid.JPEG2000Lossless else hu.view("u2"), syntax, **signed)
    else:
        slices = compressed(hu.view("u2") & 0xFFF, syntax, BitsStored=12, HighBit=11, **signed)
    ct = read_ct(slices, 2)
    assert np.array_equal(ct.hu, hu) and not ct.notes


def test_a_lossy_ct_says_so(hu, compressed):
    encode = partial(imagecodecs.jpeg2k_encode, level=80, codecformat="j2k", reversible=False)
    ct = read_ct(compressed(hu, uid.JPEG2000, encode, PixelRepresentation=1, RescaleIntercept=0), 2)
    assert 0 < np.abs(ct.hu - hu).mean() < 10 and "compressed with loss" in ct.notes[0]


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_a_compressed_image_that_is_cut_short_or_of_another_size_is_refused(hu, compressed, syntax):
    images, rng = (hu + 1024).astype("u2"), np.random.default_rng(0)
    with pytest.raises(InputError, match="cut short"):
        read_ct(compressed(images, syntax, lambda image: ENCODERS[syntax](image)[:-200]), 2)
    with pytest.raises(InputError, match="damaged"):
        read_ct(compressed(images[:, :-1], syntax), 2)
    first, second = compressed(images, syntax)
    start = second.rindex(b"\xe0\x7f\x10\x00")
    for _ in range(30):
        damaged = bytearray(second)
        damaged[rng.integers(start, start + 150)] = rng.integers(256)
        with suppress(InputError):
            assert read_ct([first, bytes(damaged)], 2).hu.shape == hu.shape


def test_another_kind_of_compression_is_named(hu, compressed):
    with pytest.raises(InputError, match="compressed as JPEG Baseline"):
        read_ct(compressed(hu, uid.JPEGBaseline8Bit, lambda image: b"0000"), 2)


@pytest.mark.parametrize("name", ["jp2klossless", "jpeg_ls_lossless", "RLE"])
def test_images_from_other_encoders_equal_their_uncompressed_twin(name):
    with open_dicom(Path(get_testdata_file(f"MR_small_{name}.dcm")).read_bytes()) as dataset:
        (frame,) = read_frames(dataset, "image")
    assert np.array_equal(frame, pydicom.dcmread(get_testdata_file("MR_small.dcm")).pixel_array)


def test_a_real_jpeg_2000_slice_agrees_with_its_uncompressed_original(real_data):
    original = pydicom.dcmread(real_data / "dose/dicom/breast/ct.0.dcm")
    with zipfile.ZipFile(real_data / "dose/planned/eclipse_breast_imrt.zip") as archive:
        datasets = [pydicom.dcmread(io.BytesIO(archive.read(name))) for name in archive.namelist()]
    assert len(datasets) == 101
    (twin,) = (one for one in datasets if one.SOPInstanceUID == original.SOPInstanceUID)
    got, expected = (
        read_frames(one, "CT") * float(one.RescaleSlope) + float(one.RescaleIntercept)
        for one in (twin, original)
    )
    assert twin.file_meta.TransferSyntaxUID == uid.JPEG2000 and (got - expected).std() < 8
