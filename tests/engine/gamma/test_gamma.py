import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.special import erf

from ml_engine.criteria import LABELS, STANDARD, Criteria
from ml_engine.errors import InputError
from ml_engine.gamma import ACCURACY, gamma, pass_rate


def square_field(size=81, half_width=25):
    field = np.zeros((size, size))
    middle = slice(size // 2 - half_width, size // 2 + half_width)
    field[middle, middle] = 100.0
    return field


def brute_force(reference, evaluated, spacing_mm, criteria, samples_per_cell):
    """Gamma by its definition, over a dense sampling of the whole evaluated grid."""
    axes = [np.linspace(0, n - 1, (n - 1) * samples_per_cell + 1) for n in reference.shape]
    indices = np.stack(np.meshgrid(*axes, indexing="ij")).reshape(reference.ndim, -1)
    doses = map_coordinates(evaluated, indices, order=1, mode="nearest")
    values = np.empty(reference.shape)
    for point in np.ndindex(reference.shape):
        tolerance = (reference[point] if criteria.local else reference.max()) * criteria.dose_percent / 100
        distance = ((indices.T - point) * spacing_mm / criteria.distance_mm) ** 2
        values[point] = np.sqrt((distance.sum(axis=1) + ((doses - reference[point]) / tolerance) ** 2).min())
    return values


@st.composite
def comparisons(draw):
    shape = draw(st.sampled_from([(9,), (5, 4), (3, 3, 3), (4, 1, 3)]))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    contrast = draw(st.sampled_from([5, 20, 80]))
    reference, evaluated = 100 - contrast * rng.random((2, *shape))
    criteria = Criteria(rng.uniform(1, 4), rng.uniform(1, 4), local=draw(st.booleans()))
    return reference, evaluated, rng.uniform(0.5, 3, len(shape)), criteria


@pytest.mark.parametrize(
    ("dose_percent", "expected", "rate"), [(3, 0.8333, 100), (2, 1.25, 0), (2.5, 1, 100)]
)
@pytest.mark.parametrize("shape", [(30,), (20, 30), (8, 9, 10)])
def test_flat_field_two_and_a_half_percent_high(shape, dose_percent, expected, rate):
    result = gamma(np.full(shape, 100.0), np.full(shape, 102.5), 1.0, dose_percent, 2)
    assert result.map == pytest.approx(np.full(shape, expected), abs=1e-4)
    assert result.pass_rate == rate


def test_every_criterion_counts_the_same_points_and_a_point_with_no_match_fails():
    reference, evaluated = square_field(), square_field()
    evaluated[:, 41:] = 0
    loose, tight = gamma(reference, evaluated, 1, 3, 3), gamma(reference, evaluated, 1, 1, 1)
    assert loose.points == tight.points == 2500
    assert (loose.pass_rate, tight.pass_rate) == (58, 54)  # 26 columns lit, and 3 or 1 within reach of them
    assert loose.map[40, 60] == 2
    assert np.array_equal(np.isnan(loose.map), reference == 0)


def test_half_the_dose_fails_everywhere():
    assert gamma(square_field(), square_field() / 2, (1, 1)).pass_rate == 0


@pytest.mark.parametrize("shift_mm", [0.1, 0.37, 0.49, 0.6])
def test_a_steep_edge_is_matched_between_samples(shift_mm):
    x = np.arange(-10, 10, 0.1)
    reference, evaluated = (50 + 50 * erf((x - shift) / 2) for shift in (0, shift_mm))
    result = gamma(reference, evaluated, 0.1, 0.5, 0.5)
    assert result.map[100] == pytest.approx(shift_mm / 0.5, abs=2e-3)
    assert (result.pass_rate == 100) == (shift_mm < 0.5)


@pytest.mark.parametrize("spacing_mm", [(2.0,), (1.0, 2.5), (3.0, 1.0, 2.0)])
@pytest.mark.parametrize("steepness", [0.1, 1, 30])
def test_on_a_ramp_gamma_is_the_distance_to_a_plane(spacing_mm, steepness):
    slope = steepness * np.array([1.0, -2.0, 0.5])[: len(spacing_mm)]
    ramp = 5000 + np.tensordot(slope * spacing_mm, np.indices((9,) * len(spacing_mm)), 1)
    offset = 2 + steepness
    result = gamma(ramp, ramp + offset, spacing_mm, 3, 2, normalisation=100)
    expected = offset / np.hypot(3, 2 * np.linalg.norm(slope))
    assert result.map[(4,) * len(spacing_mm)] == pytest.approx(expected, abs=1e-6)


@given(comparisons())
def test_agrees_with_the_definition(case):
    reference, evaluated, spacing, criteria = case
    samples = {1: 2000, 2: 40, 3: 16}[reference.ndim]
    sampled = brute_force(reference, evaluated, spacing, criteria, samples)
    ours = gamma(reference, evaluated, spacing, **vars(criteria), max_gamma=np.inf).map
    assert (ours <= sampled + ACCURACY).all()
    # The best sample is at most half a step from the true minimum along each axis.
    tolerance = (reference if criteria.local else reference.max()) * criteria.dose_percent / 100
    per_cell = np.linalg.norm(spacing) / criteria.distance_mm + reference.ndim * np.ptp(evaluated) / tolerance
    assert (ours >= sampled - per_cell / samples / 2).all()


@given(comparisons())
def test_a_finer_grid_of_the_same_surface_gives_the_same_gamma(case):
    reference, evaluated, spacing, criteria = case
    indices = np.meshgrid(*[np.linspace(0, n - 1, 3 * n - 2) for n in reference.shape], indexing="ij")
    finer = (map_coordinates(dose, indices, order=1, mode="nearest") for dose in (reference, evaluated))
    fine = gamma(*finer, spacing / 3, **vars(criteria)).map[(slice(None, None, 3),) * reference.ndim]
    assert fine == pytest.approx(gamma(reference, evaluated, spacing, **vars(criteria)).map, abs=ACCURACY)


@given(comparisons())
def test_grid_points_only(case):
    reference, evaluated, spacing, criteria = case
    ours = gamma(reference, evaluated, spacing, **vars(criteria), interpolate=False, max_gamma=np.inf)
    assert ours.map == pytest.approx(
        brute_force(reference, evaluated, spacing, criteria, 1), rel=1e-5, abs=1e-3
    )
    assert pass_rate(reference, evaluated, spacing, criteria, interpolate=False) == ours.pass_rate


@given(comparisons())
def test_flips_transposes_and_units_change_nothing(case):
    reference, evaluated, spacing, criteria = case
    plain = gamma(reference, evaluated, spacing, **vars(criteria)).map
    turned = gamma(np.flip(reference).T / 70, np.flip(evaluated).T / 70, spacing[::-1], **vars(criteria)).map
    assert np.flip(turned.T) == pytest.approx(plain, abs=ACCURACY)


@pytest.mark.parametrize("shape", [(3000,), (70, 70), (16, 16, 16)])
@pytest.mark.parametrize("local", [False, True])
def test_the_fast_path_gives_the_rate_of_the_map(shape, local):
    rng = np.random.default_rng(1)
    reference = gaussian_filter(rng.random(shape), 1.5)
    evaluated = 1.04 * reference + rng.normal(0, 0.004, shape)
    result = gamma(reference, evaluated, 1.5, 2, 1, local=local)
    assert 5 < result.pass_rate < 95
    assert pass_rate(reference, evaluated, 1.5, result.criteria) == result.pass_rate
    assert np.count_nonzero(result.map <= 1) == round(result.pass_rate * result.points / 100)


def test_normalisation_sets_the_tolerance_and_the_cutoff_and_a_mask_narrows_the_points():
    reference = np.repeat([100.0, 50.0, 8.0], 20)
    assert gamma(reference, reference + 2, 1).points == 40
    result = gamma(reference, reference + 2, 1, normalisation=50)
    assert (result.points, result.map[5]) == (60, pytest.approx(2 / 1.5))
    assert gamma(reference, reference + 2, 1, mask=reference < 60).points == 20
    assert gamma(reference, reference + 2, 1, local=True).map[[5, 30]] == pytest.approx([2 / 3, 4 / 3])


def test_local_gamma_leaves_out_points_with_no_dose():
    assert gamma(square_field(), square_field(), 1, cutoff_percent=0, local=True).points == 2500


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"evaluated": np.ones((4, 5))}, "one 1D, 2D or 3D grid"),
        ({"evaluated": np.full((4, 4), np.nan)}, "finite"),
        ({"reference": np.zeros((4, 4))}, "above zero"),
        ({"spacing_mm": (1, 1, 1)}, "spacing"),
        ({"spacing_mm": (1, np.nan)}, "spacing"),
        ({"dose_percent": 0}, "criteria"),
        ({"cutoff_percent": 100}, "cut-off"),
        ({"normalisation": 1000}, "no reference point"),
        ({"mask": np.ones(4)}, "mask"),
        ({"max_gamma": 1}, "max_gamma"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        gamma(**{"reference": np.ones((4, 4)), "evaluated": np.ones((4, 4)), "spacing_mm": 1, **change})


def test_criteria_labels():
    assert LABELS == ("3%/3mm", "3%/2mm", "2%/3mm", "2%/2mm")
    assert tuple(Criteria.from_label(label) for label in LABELS) == STANDARD
    assert str(Criteria(2, 1.5, 20, local=True)) == "2%/1.5 mm, local, 20% cut-off"
    with pytest.raises(InputError, match="written like"):
        Criteria.from_label("3%")
