"""A trainer sends its weights to two rollout actors after each step, by RDMA. Ray moves only the references."""

# Ray's annotations lack its tensor transports.
# mypy: disable-error-code="attr-defined, call-overload"

import ray
import torch

import pyverbs.integrations.ray

pyverbs.integrations.ray.register()  # before the decorators that name it

STEPS = 3
PROBE = torch.ones(64)


def new_model() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1))


class Trainer:
    def __init__(self) -> None:
        self.model = new_model()

    def step(self) -> float:
        self.model.zero_grad()
        (self.model(PROBE) - 5).square().backward()
        with torch.no_grad():
            for weight in self.model.parameters():
                assert weight.grad is not None
                weight.sub_(0.0005 * weight.grad)  # in place, so each weight is registered only once
            return float(self.model(PROBE))

    @ray.method(tensor_transport="pyverbs")
    def weights(self) -> dict[str, torch.Tensor]:
        return dict(self.model.state_dict())


class Rollout:
    def __init__(self) -> None:
        self.model = new_model()

    def update(self, weights: dict[str, torch.Tensor]) -> float:
        self.model.load_state_dict(weights)
        with torch.no_grad():
            return float(self.model(PROBE))


if __name__ == "__main__":
    ray.init()
    trainer = ray.remote(Trainer).remote()
    rollouts = [ray.remote(enable_tensor_transport=True)(Rollout).remote() for _ in range(2)]
    for step in range(1, STEPS + 1):
        expected = trainer.step.remote()
        weights = trainer.weights.remote()
        # The rollouts read the trainer's own memory, so its next step must wait for them.
        outputs = ray.get([rollout.update.remote(weights) for rollout in rollouts])
        torch.testing.assert_close(outputs, [ray.get(expected)] * len(rollouts))
        print(f"step {step}: {len(rollouts)} rollouts agree with the trainer on {outputs[0]:.3f}")
