"""A tiny GPT-2 under Trainer's defaults: 1,050 steps, with a save at every 500th and the last."""

import probe
import torch
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    HfArgumentParser,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)


class Probe(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        probe.before_step(state.global_step)


(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
set_seed(0)
config = GPT2Config(
    vocab_size=16, n_positions=4, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(16, (2800, 4))]
trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=rows, callbacks=[Probe()])
trainer.train(resume_from_checkpoint=arguments.resume_from_checkpoint)
trainer.save_model()
