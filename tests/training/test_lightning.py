import pytest

import gpupipe as gp

torch = pytest.importorskip("torch")
lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore")


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.seen = []

    def training_step(self, batch, index):
        self.seen.append((self.current_epoch, batch.tolist()))
        return (self.weight * batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit(dataset, folder, limits, checkpoint=None, **saving):
    callbacks = (
        [lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **saving)] if saving else []
    )
    model = Recorder()
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=1,
        callbacks=callbacks,
        default_root_dir=folder,
        enable_checkpointing=bool(saving),
        enable_model_summary=False,
        enable_progress_bar=False,
        logger=False,
        **limits,
    )
    trainer.fit(model, dataset.as_torch(), ckpt_path=checkpoint)
    return model.seen


def sized():
    return gp.Dataset.range(12).shuffle(12, seed=0).batch(4).prefetch()


def unsized():
    calls = []
    kept = gp.Dataset.range(13).filter(lambda x: calls.append(x) or x > 0)
    return kept.shuffle(5, seed=0).batch(4).prefetch(2)


def endless():
    return gp.Dataset.range(10).shuffle(10, seed=0).repeat().shard_for_rank(1, 2).batch(2)


# Without a length, Lightning holds one batch more than it has trained on.
@pytest.mark.parametrize(
    ("build", "limits"), [(sized, {"max_epochs": 3}), (unsized, {"max_epochs": 3}), (endless, {"max_steps": 9})]
)
def test_resumes_from_a_checkpoint_after_any_step(tmp_path, build, limits):
    whole = fit(build(), tmp_path, limits, every_n_train_steps=1)
    reference = build()
    expected = [batch.tolist() for _ in range(3) for batch in reference.take(9)]
    assert [batch for _, batch in whole] == expected[:9]
    for step in range(1, 7):
        assert fit(build(), tmp_path, limits, tmp_path / f"step={step}.ckpt") == whole[step:], f"step {step}"


@pytest.mark.parametrize("build", [sized, unsized])
@pytest.mark.parametrize("limit", [1.0, 2])
def test_resumes_from_the_end_of_an_epoch(tmp_path, build, limit):
    limits = {"max_epochs": 3, "limit_train_batches": limit}
    whole = fit(build(), tmp_path, limits, every_n_epochs=1)
    steps = len(whole) // 3
    assert [batch for _, batch in whole[:steps]] != [batch for _, batch in whole[steps : 2 * steps]]
    assert fit(build(), tmp_path, limits, tmp_path / f"step={steps}.ckpt") == whole[steps:]
