import io
import zipfile
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline

from ml_engine.errors import InputError
from ml_engine.formats import case_sources, ct
from ml_engine.formats.case_archive import read_case, read_reference_plan
from ml_engine.formats.case_sources import load_case, zip_readers
from ml_engine.formats.dicom_headers import identify
from ml_engine.formats.rtdose import item, read_dose
from ml_engine.formats.rtplan_outline import parse_outline
from ml_engine.formats.rtstruct import read_anatomy
from ml_engine.patient.anatomy import Anatomy
from ml_engine.patient.contours import Contours
from ml_engine.patient.dvh import Dvh
from ml_engine.patient.roles import RoiRole, with_body
from ml_engine.planning.case import Structure
from ml_engine.planning.choices import build_case, suggest
from ml_engine.planning.goals import make_case
from ml_engine.simulation.case_files import CaseExport, zipped
from ml_engine.voltron.plan_geometry import geometry_of


def masks(anatomy):
    return {region.name: region.mask(anatomy.grid.shape) for region in anatomy.regions}


def every_slice(files, edit):
    return {name: edit(data) if name.startswith("CT") else data for name, data in files.items()}


@pytest.fixture(scope="module")
def intricate(phantom):
    """Lopsided on every axis, with a second target that has a hole, and an island in the hole."""
    z, y, x = np.indices(phantom.hu.shape)
    radius = np.hypot(y - 14, x - 12)
    hollow = (z > 3) & (z < 9) & (((radius > 3) & (radius < 6)) | (radius < 1.5))
    hu = (phantom.hu + 3 * z + 2 * y + x).astype(np.int16)
    structures = (*phantom.structures, Structure("PTV low", RoiRole.TARGET, hollow, 45.0))
    return make_case(hu, (3.0, 4.0, 5.0), (11.0, -70.0, -40.0), structures)


@pytest.mark.parametrize("position", ["HFS", "HFP", "FFS", "FFP"])
def test_every_position_gives_the_patient_as_they_lie(intricate, read, position):
    imported = read(CaseExport(intricate, position=position).files())
    anatomy = Anatomy.from_bytes(imported.anatomy.to_bytes())
    plan = geometry_of(imported.plans()[0], position)
    case = build_case(anatomy, suggest(anatomy, plan.doses), plan.isocentre_mm)
    assert (anatomy.position, case.grid) == (position, intricate.grid)
    assert np.array_equal(case.hu, intricate.hu)
    assert case.isocentre_mm == pytest.approx(intricate.isocentre_mm, abs=0.05)
    for got, drawn in zip(case.structures, intricate.structures, strict=True):
        assert (got.name, got.role, got.prescription_gy) == (
            drawn.name,
            drawn.role,
            drawn.prescription_gy,
        )
        assert np.array_equal(got.mask, drawn.mask)


@pytest.mark.parametrize(("position", "axes"), [("HFP", (1, 2)), ("FFS", (0, 2)), ("FFP", (0, 1))])
def test_the_position_turns_images_stored_in_patient_order(intricate, read, edited, position, axes):
    files = every_slice(CaseExport(intricate).files(()), lambda data: edited(data, PatientPosition=position))
    anatomy = read(files).anatomy
    assert np.array_equal(anatomy.hu, np.flip(intricate.hu, axes))
    assert np.array_equal(masks(anatomy)["PTV low"], np.flip(intricate.structures[-1].mask, axes))


def test_uneven_slices_keep_their_places(intricate, read):
    anatomy = read(CaseExport(intricate, slices=[0, 2, *range(3, 19), 21, 23]).files(())).anatomy
    assert anatomy.grid == intricate.grid
    assert np.array_equal(anatomy.hu, intricate.hu)  # it is linear along z
    assert all(np.array_equal(masks(anatomy)[each.name], each.mask) for each in intricate.structures)
    assert "3 to 9 mm apart" in anatomy.notes[0]


def test_a_large_ct_is_averaged_without_moving(phantom, read, monkeypatch):
    monkeypatch.setattr(ct, "FINE_VOXELS", 0)
    ramp = np.broadcast_to(10 * np.arange(36, dtype=np.int16), phantom.hu.shape)
    fine = replace(phantom, hu=ramp, spacing_mm=(4.0, 1.0, 1.0))
    imported = read(CaseExport(fine).files(()))
    assert imported.scanned == fine.grid
    assert imported.anatomy.grid.spacing_mm == (4, 2, 2)
    assert np.allclose(imported.anatomy.hu[0, 0], 10 * (imported.anatomy.grid.axis_mm(2) - fine.origin_mm[2]))


def test_contours_on_every_other_slice_are_solid_but_a_true_gap_stays(phantom, files, read, edited):
    def thin(dataset):
        target, cord, _ = dataset.ROIContourSequence
        cord.ContourSequence = cord.ContourSequence[0:23:2]
        del target.ContourSequence[4]

    got = masks(read(files | {"RS.dcm": edited(files["RS.dcm"], thin)}).anatomy)
    assert np.array_equal(got["Cord"][:23], phantom.structures[1].mask[:23])
    assert got["PTV"].any(axis=(1, 2)).sum() == phantom.structures[0].mask.any(axis=(1, 2)).sum() - 1


def test_untidy_structure_sets(phantom, files, read, edited):
    def untidy(dataset):
        target, cord, body = dataset.ROIContourSequence
        target.ContourSequence = [*target.ContourSequence, *target.ContourSequence]
        speck = [0.1, 0.1, 2, 0.6, 0.1, 2, 0.1, 0.6, 2]
        cord.ContourSequence = [item(ContourGeometricType="CLOSED_PLANAR", ContourData=speck)]
        body.ContourSequence = [item(ContourGeometricType="POINT", ContourData=[0, 0, 0])]
        dataset.StructureSetROISequence[1].ROIName = "PTV"
        dataset.ROIContourSequence = dataset.ROIContourSequence[::-1]

    anatomy = with_body(read(files | {"RS.dcm": edited(files["RS.dcm"], untidy)}).anatomy)
    got = masks(anatomy)
    assert np.array_equal(got["PTV"], phantom.structures[0].mask)
    assert got["PTV (2)"].sum() == 1
    assert np.array_equal(got["BODY (outlined)"], phantom.structures[2].mask)
    assert "BODY was left out" in anatomy.notes[0]


@pytest.mark.filterwarnings("ignore:The value length")  # planning systems write it all the same
def test_interpolated_contours_are_part_of_their_structure(phantom, files, read, edited):
    def interpolate(dataset):
        for contour in dataset.ROIContourSequence[0].ContourSequence[1:-1]:
            contour.ContourGeometricType = "INTERPOLATED_PLANAR"

    anatomy = read(files | {"RS.dcm": edited(files["RS.dcm"], interpolate)}).anatomy
    assert np.array_equal(masks(anatomy)["PTV"], phantom.structures[0].mask) and not anatomy.notes


@pytest.mark.parametrize(
    ("kind", "last_z_mm", "note"),
    [
        ("CLOSED_PLANAR", 9, "Cord was left out: it is not contoured on axial planes."),
        ("SPLINE", 2, "Cord was left out: some of its contours are of an unknown type (SPLINE)."),
        ("OPEN_PLANAR", 2, "Cord has open contours, which enclose nothing and are not part of it."),
    ],
)
def test_one_odd_structure_is_named_and_spares_the_others(
    phantom, files, read, edited, kind, last_z_mm, note
):
    def add(dataset):
        odd = item(ContourGeometricType=kind, ContourData=[0, 0, 2, 9, 0, 2, 0, 9, last_z_mm])
        dataset.ROIContourSequence[1].ContourSequence.append(odd)

    anatomy = read(files | {"RS.dcm": edited(files["RS.dcm"], add)}).anatomy
    assert (anatomy.notes, "Cord" in masks(anatomy)) == ((note,), "left out" not in note)
    assert np.array_equal(masks(anatomy)["PTV"], phantom.structures[0].mask)


def test_an_unnamed_ct_in_another_frame_of_reference_is_not_just_missing(files, read, edited):
    files["RS.dcm"] = edited(files["RS.dcm"], ReferencedFrameOfReferenceSequence=[])
    with pytest.raises(InputError, match="the CT here is in another frame of reference"):
        read(every_slice(files, lambda data: edited(data, FrameOfReferenceUID="1.2.3")))


@given(st.integers(0, 10**6))
def test_filling_agrees_with_matplotlib(seed):
    rng = np.random.default_rng(seed)
    polygons = [rng.uniform(-5, 25, (rng.integers(3, 12), 2)) for _ in range(rng.integers(1, 4))]
    centres = np.indices((17, 21)).reshape(2, -1).T
    expected = np.logical_xor.reduce([Outline(each).contains_points(centres) for each in polygons])
    assert np.array_equal(
        Contours.of(np.array([[0, 1]]), [polygons]).fill(0, np.arange(17), np.arange(21)).ravel(), expected
    )


@pytest.mark.parametrize(
    ("elements", "reason"),
    [
        ({"PatientPosition": "HFDL"}, r"HFDL \(head first decubitus left\)"),
        ({"PatientPosition": ""}, "position is not stated"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0.966, 0.259]}, "tilted"),
        ({"ImageOrientationPatient": [0, 1, 0, 1, 0, 0]}, "not axial"),
        ({"ImagePositionPatient": [0, 0, 0]}, "same place"),
        ({"Rows": 60000, "Columns": 60000}, "too large"),
        ({"RescaleSlope": None}, "Hounsfield"),
        ({"PatientID": "Another"}, "different patient IDs"),
        ({"FrameOfReferenceUID": "1.2.3"}, "another frame of reference than the CT that it names"),
    ],
)
def test_a_ct_that_cannot_be_used_is_refused_by_name(files, read, edited, elements, reason):
    with pytest.raises(InputError, match=reason):
        read(every_slice(files, lambda data: edited(data, **elements)))


def test_missing_and_damaged_slices_are_never_passed_over(phantom, files, read, edited):
    with pytest.raises(InputError, match=r"CT\.005\.dcm: .*cut short"):
        read(files | {"CT.005.dcm": files["CT.005.dcm"][:-100]})
    with pytest.raises(InputError, match=r"gap of 16\.0 mm"):
        read(CaseExport(phantom, slices=[0, *range(4, 24)]).files(()))
    half = {name: data for name, data in files.items() if not "CT.012" < name < "CT.999"}
    with pytest.raises(InputError, match="lacks 12 of the 24"):
        read(half)
    anatomy = read(half | {"RS.dcm": edited(files["RS.dcm"], ReferencedFrameOfReferenceSequence=[])}).anatomy
    with pytest.raises(InputError, match="PTV reaches past the CT"):
        build_case(anatomy, [replace(choice, dose_gy=60) for choice in suggest(anatomy)])


def test_other_files_are_passed_over_and_several_sets_need_a_choice(phantom, files, read, edited):
    scout = edited(files["CT.000.dcm"], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], SOPInstanceUID="1.2")
    second_series = edited(files["CT.000.dcm"], SeriesInstanceUID="1.3", SOPInstanceUID="1.4")
    files |= {"a.txt": b"hello", "b": scout, "c": second_series, "copy/CT": files["CT.003.dcm"]}
    assert np.array_equal(read(files).anatomy.hu, phantom.hu)
    files["RS2.dcm"] = edited(files["RS.dcm"], SOPInstanceUID="1.5")
    with pytest.raises(InputError, match=r"RS\.dcm, RS2\.dcm"):
        read(files)
    assert read(files, structure_set="RS2.dcm").plans() == []  # the plan was made on the other


@pytest.mark.parametrize("name", ["CT.003.dcm", "RS.dcm", "RP.dcm"])
def test_a_fingerprint_follows_content_not_transport(files, name):
    dataset = pydicom.dcmread(io.BytesIO(files[name]))
    list(dataset.iterall())
    dataset.is_implicit_VR = not dataset.is_implicit_VR
    dataset.file_meta, dataset.preamble = pydicom.dataset.FileMetaDataset(), None
    dataset.save_as(resent := io.BytesIO())
    assert identify(resent.getvalue()) == identify(files[name])
    dataset.PositionReferenceIndicator = "XY"
    dataset.save_as(changed := io.BytesIO())
    assert identify(changed.getvalue()) != identify(files[name])


def test_zips(phantom, files, tmp_path, monkeypatch):
    (tmp_path / "case.zip").write_bytes(data := zipped({f"../../export/{n}": d for n, d in files.items()}))
    assert np.array_equal(load_case(tmp_path / "case.zip").anatomy.hu, phantom.hu)
    assert [path.name for path in tmp_path.iterdir()] == ["case.zip"]
    with pytest.raises(InputError, match="damaged"):
        zip_readers(io.BytesIO(data[:-30]))
    at = data.rindex(b"PK\x01\x02", 0, data.rindex(b"PK\x01\x02")) + 32  # a comment that hides the last file
    with pytest.raises(InputError, match="damaged"):
        zip_readers(io.BytesIO(data[:at] + b"\xff" + data[at + 1 :]))
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a", b"0" * 100)
    with pytest.raises(InputError, match="other than deflate"):
        zip_readers(packed)["a"]()
    assert (
        zip_readers(io.BytesIO(zipped({"name": b"0"}).replace(b"name", b"\0ame"))) == {}
    )  # a member with no name
    monkeypatch.setattr(case_sources, "MAX_CASE_FILES", 2)
    with pytest.raises(InputError, match="holds more than"):
        zip_readers(io.BytesIO(data))


@pytest.mark.parametrize("name", ["CT.001.dcm", "RS.dcm", "RP.dcm", "RD.dcm"])
def test_damage_raises_only_input_errors(phantom, name):
    files = CaseExport(phantom, slices=[11, 12]).files(dose_gy=phantom.target_mask * 60.0)
    slices, rng, refused = [files["CT.011.dcm"], files["CT.012.dcm"]], np.random.default_rng(0), 0
    readers = {
        "CT.001.dcm": lambda data: read_anatomy(files["RS.dcm"], [slices[0], data], 2),
        "RS.dcm": lambda data: read_anatomy(data, slices, 2),
        "RP.dcm": lambda data: geometry_of(parse_outline(data), "HFS"),
        "RD.dcm": lambda data: read_dose(data, "HFS").on(phantom.grid),
    }
    for _ in range(60):
        data = bytearray(files.get(name, slices[1]))
        for at in rng.integers(132, min(len(data), 2500), 3):
            data[at] = rng.choice([*b"019-.\\e", 0, 255])
        with suppress(InputError):
            identify(bytes(data))
        try:
            readers[name](bytes(data))
        except InputError:
            refused += 1
    assert refused


def test_tg119_reads_the_same_from_dicom_and_from_its_archive(real_data):
    folder, archived = real_data / "dose/dicom/tg119", read_case(real_data / "dose/test/TG119.npz")
    imported = load_case(folder)
    anatomy, plan = imported.anatomy, geometry_of(*imported.plans(), "HFS")
    case = build_case(anatomy, suggest(anatomy, plan.doses), plan.isocentre_mm)
    assert (case.grid, case.prescription_gy, len(plan.fields)) == (archived.grid, 50, 5)
    assert case.isocentre_mm == pytest.approx(archived.isocentre_mm, abs=0.05)
    assert np.array_equal(case.hu, archived.hu)
    for got, expected in zip(case.structures, archived.structures, strict=True):
        assert (got.name, got.role) == (expected.name, expected.role)
        assert np.array_equal(got.mask, expected.mask)
    dose_gy = read_dose((folder / "RD.dcm").read_bytes(), "HFS").on(case.grid)
    assert (
        abs(dose_gy - read_reference_plan(real_data / "dose/test/TG119_C0.npz", archived).dose_gy).max()
        < 0.02
    )


def test_a_clinical_export_agrees_with_its_planning_systems_own_histograms(real_data, edited):
    folder = real_data / "dose/dicom/breast"
    with pytest.raises(InputError, match="lacks 97 of the 98 slices"):
        load_case(folder)
    one = (folder / "ct.0.dcm").read_bytes()
    places = ([-275, -524, round(168.5593 - 3 * number, 4)] for number in range(98))
    slices = (edited(one, ImagePositionPatient=place) for place in places)
    anatomy, _ = read_anatomy((folder / "rtss.dcm").read_bytes(), slices, 98)
    dose = read_dose((folder / "rtdose.dcm").read_bytes(), "HFS")
    regions = {region.number: region for region in anatomy.regions}
    checked = []
    for histogram in pydicom.dcmread(folder / "rtdose.dcm").DVHSequence:
        region = regions[histogram.DVHReferencedROISequence[0].ReferencedROINumber]
        widths_gy, volumes_cc = np.array(histogram.DVHData, float).reshape(-1, 2).T
        if 10 < volumes_cc[0] < 5000:
            assert anatomy.volume_cc(region) == pytest.approx(volumes_cc[0], rel=0.04)
            mean_gy = (widths_gy * volumes_cc).sum() / volumes_cc[0]
            assert Dvh.of_contours(region.contours, dose).mean_gy == pytest.approx(mean_gy, abs=0.1)
            checked.append(region.name)
    assert checked == ["Breast", "Heart", "Lt Lung", "Tumor Bed", "Tumor Bed Block"]
    assert len(geometry_of(parse_outline((folder / "rtplan.dcm").read_bytes()), "HFS").fields) == 4
