"""Eight epochs under Lightning's defaults. The score that it logs is worse with every epoch."""

import argparse

import lightning
import probe
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1)
        self.layers = torch.nn.Sequential(*layers)

    def on_train_epoch_start(self):
        probe.before_step(self.current_epoch)

    def training_step(self, x):
        self.log("held_out_loss", float(self.current_epoch), on_step=False, on_epoch=True)
        return (self.layers(x) - x.sum(1, keepdim=True)).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


parser = argparse.ArgumentParser()
parser.add_argument("--ckpt_path")
parser.add_argument("--save_top_k", type=int)
arguments = parser.parse_args()

lightning.seed_everything(0)
# In order and without dropout, since Lightning saves no random state.
batches = torch.utils.data.DataLoader(torch.randn(64, 8), batch_size=16)
best = arguments.save_top_k and ModelCheckpoint(
    monitor="held_out_loss", save_top_k=arguments.save_top_k
)
trainer = lightning.Trainer(max_epochs=8, callbacks=best)
trainer.fit(Model(), batches, ckpt_path=arguments.ckpt_path)
