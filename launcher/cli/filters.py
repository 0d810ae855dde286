"""The options that choose among offers, for every command that rents or lists them."""

import click

from launcher.cli.options import stacked

filter_options = stacked(
    click.option(
        "--gpu",
        multiple=True,
        metavar="NAME...",
        help="Such as A40 4090. A launch prefers the first.",
    ),
    click.option("--gpu-count", type=int, help="GPUs in each pod."),
    click.option("--min-vram", metavar="GB", help="Of each GPU."),
    click.option("--max-price", metavar="DOLLARS", help="An hour, for a whole pod."),
    click.option("--min-reliability", metavar="SHARE", help="Of a Vast host: 0.98 or 98%."),
    click.option("--min-bandwidth", metavar="MBIT/S", help="A Vast host's download speed."),
    click.option("--min-cuda", metavar="VERSION", help="Of the host's driver."),
    click.option("--region", multiple=True, metavar="NAME...", help="Countries or continents."),
    click.option("--sort", metavar="KEY", help="price, performance, or value (DLPerf per dollar)."),
    click.option("--interruptible/--on-demand", default=None, help="Bid at Vast, for less."),
    click.option("--bid", metavar="DOLLARS", help="An hour. [default: a fifth over the least]"),
    click.option("--disk", type=int, metavar="GB", help="The container's disk."),
    click.option("--cloud", metavar="KIND", help="RunPod's secure or community."),
    click.option("--data-center", "--data-centre", "data_center", multiple=True, metavar="ID..."),
)
