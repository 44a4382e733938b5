import pytest

from fedkanecoc.errors import RunError
from fedkanecoc.limits import count_parameters
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.spec import ModelSpec
from simulations.sweeps.comparison import make_comparison
from simulations.sweeps.plan import make_plan, read_sweep


def plan(source, flags=None, **options):
    return make_plan(
        "test", read_sweep(source) if isinstance(source, str) else source, flags or {}, **options
    )


@pytest.mark.parametrize(("preset", "places"), [("table1", 3), ("fig2", 54), ("fig3", 12)])
def test_the_presets_hold_the_papers_full_protocol(preset, places):
    runs = [cell.settings for cell in plan(preset).runs]
    assert len(runs) == 6 * places
    assert {(run.preset, run.mode, run.epochs) for run in runs} == {
        ("paper-ecoc", "centralized", 100)
    }
    assert [run.seed for run in runs] == sorted(list(range(6)) * places)


def test_the_control_has_as_many_parameters_as_the_ecoc_model():
    def size(settings):
        codebook = ((1,) * 16,) * 8 if settings.head == "ecoc" else None
        spec = ModelSpec(
            (28, 28, 3), tuple("01234567"), codebook, hidden=settings.hidden_widths, scale=True
        )
        return count_parameters(Classifier(spec, None))

    vanilla, ecoc, control = (size(cell.settings) for cell in plan("table1", seeds=1).runs)
    assert (vanilla, ecoc, control) == (118_000, 1_882_400, 1_888_000)


def test_flags_cut_seeds_epochs_axes_and_variants():
    cut = plan("fig2", {"epochs": "25", "grid": "5"}, seeds=2, only=["KAN with ECOC"])
    assert cut.axes == ["order", "hidden", "variant"]
    assert len(cut.runs) == 18
    assert {(c.settings.epochs, c.settings.grid, c.settings.head) for c in cut.runs} == {
        (25, 5, "ecoc")
    }


def test_more_seeds_go_into_the_same_folder_and_other_settings_do_not():
    folder = plan("table1").default_folder()
    assert plan("table1", {"workers": "1"}, seeds=2).default_folder() == folder
    assert plan("table1", {"epochs": "5"}).default_folder() != folder


def test_cells_that_differ_only_in_settings_without_effect_run_once():
    runs = plan({"vary": {"head": ["softmax", "ecoc"], "bits": [8, 16]}}).runs
    assert [cell.name for cell in runs] == [
        "head-softmax_seed-0",
        "head-ecoc_bits-8_seed-0",
        "head-ecoc_bits-16_seed-0",
    ]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"vary": {"gird": [3]}}, "Did you mean grid?"),
        ({"vary": {"grid": [3, -1]}}, "grid = -1"),
        ({"vary": {"grid": 3}}, "a list of values"),
        ({"vary": {"grid": []}}, "a list of values"),
        ({"vary": 3}, "should be a table"),
        ({"grid": [3, 5]}, r"belongs under \[vary\]"),
        ({"seed": [0, 1]}, r"belongs under \[vary\]"),
        ({"vary": {"seed": [1, "1"]}}, "Two cells would both be seed-1"),
        ({"variants": {"a b": {}, "A/B": {}}}, "Two cells would both be a-b"),
        ({"vary": {"grid": [3]}, "variants": {"a": {"grid": 5}}}, "grid: it is varied"),
        ({"metric": "f1"}, "choose from balanced_accuracy"),
        (
            {"vary": {axis: list(range(1, 100)) for axis in ("seed", "grid", "bits")}},
            "the limit is",
        ),
    ],
)
def test_a_wrong_sweep_is_refused_by_name(document, message):
    with pytest.raises(RunError, match=message):
        plan(document)


def test_a_setting_without_effect_on_any_cell_is_pointed_out():
    notes = plan("fig2", {"rounds": "5", "bits": "8"}, seeds=1).unused_notes()
    assert notes == ["rounds has no effect, because mode is centralized."]


def test_a_comparison_has_one_model_on_the_same_shards_for_the_same_passes():
    flags = {"rounds": "10", "local-epochs": "4", "participation": "0.5"}
    runs = make_comparison({"preset": "paper-ecoc"}, flags, None).runs
    assert len(runs) == 3 * 2 * 3
    used = {
        cell.settings.mode: cell.settings.effective()
        for cell in runs
        if cell.settings.head == "ecoc"
    }
    assert used["centralized"]["epochs"] == used["local"]["epochs"] == 20
    assert not used["centralized"]["scale"]
    for mode in ("centralized", "local"):
        differing = {
            name for name, value in used[mode].items() if used["federated"].get(name) != value
        }
        assert differing == {"mode", "epochs", "scale"}


def test_a_comparison_trains_centrally_once_for_all_partitions():
    runs = make_comparison(read_sweep("label-skew"), {}, 1).runs
    assert (
        sorted(cell.settings.mode for cell in runs)
        == ["centralized"] * 2 + ["federated"] * 6 + ["local"] * 6
    )


def test_a_comparison_refuses_unequal_passes():
    with pytest.raises(RunError, match="epochs: compare sets it"):
        make_comparison({}, {"epochs": "5"}, None)


def test_a_comparison_never_shares_a_centralized_run_between_different_passes():
    with pytest.raises(RunError, match="different numbers of passes"):
        make_comparison({"vary": {"rounds": [5, 10]}}, {}, None)
    variants = {"short": {"rounds": 5}, "long": {"rounds": 10}}
    runs = make_comparison({"variants": variants}, {"head": "ecoc"}, 1).runs
    assert [c.settings.epochs for c in runs if c.settings.mode == "centralized"] == [5, 10]


def test_an_axis_of_named_groups_crosses_with_the_variants():
    groups = {"Plain": {"preset": "textbook"}, "Ours": {}}
    crossed = plan({"vary": {"recipe": groups}, "variants": {"A": {}, "B": {"model": "mlp"}}})
    assert [(c.name, c.settings.strategy, c.settings.model) for c in crossed.runs][::3] == [
        ("plain_a_seed-0", "fedavg", "kan"),
        ("ours_b_seed-0", "fedadam", "mlp"),
    ]


def test_the_baselines_are_five_models_under_four_methods():
    runs = [cell.settings for cell in plan("baselines", seeds=1).runs]
    assert len(runs) == 20
    assert {(run.start, run.weighting) for run in runs[:15]} == {("random", "examples")}
    assert [run.strategy for run in runs[:15:5]] == ["fedavg", "fedprox", "scaffold"]
