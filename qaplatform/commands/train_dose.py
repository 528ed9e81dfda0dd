"""Train or fine-tune the dose model on folders of case archives and their plans. Run it again to resume."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ml_engine.voltron.shipped import SITES, folder_for
from qaplatform.console import progress_printer


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where the model goes")
    parser.add_argument(
        "--work", type=Path, metavar="DIR", help="samples and checkpoints (default: OUT.work)"
    )
    parser.add_argument("--base", type=Path, metavar="DIR", help="the model to start from (default: shipped)")
    parser.add_argument(
        "--site", choices=SITES, help="start from this site's shipped model, and train for it"
    )
    parser.add_argument("--preset", choices=["default", "paper"], help="start from untrained networks")
    parser.add_argument("--width", type=int, help="with --preset: channels at the top level")
    parser.add_argument("--patch", type=int, help="with --preset: the most voxels along a patch's edge")
    parser.add_argument("--only", metavar="C0", help="train on this configuration's plans alone")
    parser.add_argument("--steps", type=int, help="default: 300, or the paper's 640 patches a plan")
    parser.add_argument("--batch", type=int, help="default: 1, or 2 for the paper's preset")
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    validation = parser.add_mutually_exclusive_group()
    validation.add_argument(
        "--validate-on", type=Path, metavar="FOLDER", help="default: a fifth of the patients"
    )
    validation.add_argument("--no-validation", action="store_true")
    parser.add_argument("--name", default="Fine-tuned Voltron")
    parser.add_argument("--simulated", action="store_true", help="the plans are not a clinic's")
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")


def run(args: Namespace) -> int:
    from ml_engine.bundles import Bundle
    from ml_engine.errors import InputError
    from ml_engine.voltron.fitting import PAPER_PATCHES_PER_PLAN, DoseRecipe
    from ml_engine.voltron.model import DoseModel
    from ml_engine.voltron.presets import default_preset, paper_preset
    from ml_engine.voltron.train import archive_examples, fine_tune

    sizes = {key: value for key in ("width", "patch") if (value := getattr(args, key)) is not None}
    if args.preset:
        preset = {"default": default_preset, "paper": paper_preset}[args.preset](**sizes)
        base = DoseModel.untrained("Untrained", preset).to_bundle()
        if args.site:
            base.card.config["site"] = args.site
    elif sizes:
        raise InputError("--width and --patch need --preset: a trained model keeps its size")
    else:
        base = Bundle.load(args.base or folder_for(args.site or ""))

    examples = [example for folder in args.folders for example in archive_examples(folder)]
    examples = [example for example in examples if not args.only or f"_{args.only} " in example.key]
    batch = args.batch if args.batch is not None else 2 if args.preset == "paper" else DoseRecipe.batch
    paper_steps = PAPER_PATCHES_PER_PLAN * len(examples) // max(batch, 1)
    steps = (
        args.steps if args.steps is not None else paper_steps if args.preset == "paper" else DoseRecipe.steps
    )
    validation = archive_examples(args.validate_on) if args.validate_on else []
    bundle = fine_tune(
        examples + validation,
        args.work or args.out.with_name(f"{args.out.name}.work"),
        base,
        progress_printer(every_s=10),
        name=args.name,
        recipe=DoseRecipe(steps, batch, args.learning_rate),
        held_out={example.patient for example in validation} if validation or args.no_validation else None,
        simulated=args.simulated,
    )
    bundle.save(args.out)
    if args.json:
        print(json.dumps(bundle.card.metrics))
        return 0
    print(f"Saved in {args.out}. Patients held out: {len(bundle.card.data['held_out'])}")
    for part, mean in bundle.card.metrics.get("held_out", {}).items():
        print(f"  {part:9} {mean['gamma_percent']:5.1f}% pass 3%/3 mm, MAE {mean['mae_gy']:.2f} Gy")
    return 0
