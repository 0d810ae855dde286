"""The `resume_args` that `init` writes. test_real_trainers.py tries them on the trainers."""

import pytest

from launcher.init.trainers import resuming_of

FIT = "import lightning\ntrainer.fit(model, ckpt_path={})\n"


def flag(declaration):
    return f"parser.add_argument({declaration})\n"


@pytest.mark.parametrize(
    ("source", "args"),
    [
        (flag("'-r', '--resume', default='', type=str"), "--resume {last_save}"),
        (flag("'--resume-from', type=pathlib.Path"), "--resume-from {last_save}"),
        (flag("'--resume', nargs='?', const=True, default=False"), "--resume {last_save}"),
        (flag("'--resume', help='go on (or not)', action='store_true'"), "--resume"),
        (flag("'--auto_resume', action=argparse.BooleanOptionalAction"), "--auto_resume"),
        (flag("'--resume', type=str2bool"), "--resume True"),
        (flag("'--resume', type=eval, default=False"), "--resume True"),
        (flag("'--resume', type=int, choices=[0, 1]"), "--resume 1"),
        (
            flag("'--resume_path'") + flag("'--resume', action='store_true'"),
            "--resume --resume_path {last_save}",
        ),
        ("@click.option('--resume/--no-resume')\ndef main(resume): ...", "--resume"),
        ("@click.option('--resume', is_flag=True)\ndef main(resume): ...", "--resume"),
        (flag("'--ckpt-path'") + FIT.format("args.ckpt_path"), "--ckpt-path {last_save}"),
        (flag("'--load', dest='old'") + FIT.format("args.old or None"), "--load {last_save}"),
        (
            flag("'--go_on', action='store_true'") + "trainer.train(\n  args.go_on,\n)",
            "--go_on",
        ),
        (flag("'--state'") + "accelerator.load_state(args.state)", "--state {last_save}"),
        (
            "TrlParser(Config)\ncheckpoint = training_args.resume_from_checkpoint",
            "--resume_from_checkpoint {last_save}",
        ),
        ("init_from='scratch'\nexec(open('configurator.py').read())", "--init_from=resume"),
        ("LightningCLI(Model)", "--ckpt_path {last_save}"),
        (
            '@hydra.main()\ndef main(cfg): trainer.fit(model, ckpt_path=cfg.get("ckpt_path"))',
            "\"++ckpt_path='{last_save}'\"",
        ),
    ],
)
def test_a_way_to_resume_is_recognised(source, args):
    assert resuming_of(source) == (args, "")


@pytest.mark.parametrize(
    "source",
    [
        flag("'--ckpt_path'") + "torch.save(model, args.ckpt_path)",
        flag("'--out'") + FIT.format("os.path.join(args.out, 'last.ckpt')"),
        "# " + flag("'--resume'"),
        FIT.format("'last'"),
        "LightningCLI(Model, run=False)",
        "print 'Python 2'",
        "\0",
        "x = " + "1 + " * 5000 + "1",
    ],
    ids=lambda source: ascii(source[:40]),
)
def test_nothing_is_written_on_a_weak_sign(source):
    assert resuming_of(source) == (None, "")


@pytest.mark.parametrize(
    ("source", "named"),
    [
        (flag("'--resume', type=int, help='the epoch'"), "put --resume and its value"),
        (flag("'--resume', choices=['never', 'must']"), "put --resume and its value"),
        ("HfArgumentParser(A)\nSFTTrainer(model).train()", "train(resume_from_checkpoint=...)"),
        ("import lightning\nt.fit(model)\nt.test(ckpt_path='best')", "fit(ckpt_path=...)"),
        ("import accelerate\naccelerator.save_state()", "load_state(...)"),
    ],
)
def test_what_only_the_user_can_settle_is_named(source, named):
    args, to_do = resuming_of(source)
    assert args is None
    assert named in to_do


@pytest.mark.parametrize(
    ("more", "is_named"), [("", True), (", total_limit=3", False), (", iteration=done", False)]
)
def test_numbers_that_would_stop_accelerate_are_named(more, is_named):
    naming = f"ProjectConfiguration(automatic_checkpoint_naming=True{more})"
    args, to_do = resuming_of(flag("'--resume'") + naming)
    assert (args, "checkpoint_0 exists" in to_do) == ("--resume {last_save}", is_named)
