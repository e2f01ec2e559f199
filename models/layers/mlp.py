"""What a layer does to each token on its own: a gated MLP, or a mixture of them."""

from dataclasses import dataclass

from beamchat.models.kernels.protocol import Array, Experts, Kernels, Matrix, Norm


@dataclass(frozen=True, kw_only=True)
class Mlp:
    norm: Norm
    gate_up: Matrix
    activation: str
    down: Matrix

    def hidden(self, kernels: Kernels, x: Array) -> Array:
        return kernels.gated_linear(x, self.gate_up, self.norm, self.activation)

    def add_to(self, kernels: Kernels, x: Array, out_norm: Norm | None, scale: float) -> None:
        kernels.add_linear(x, self.hidden(kernels, x), self.down, out_norm, scale)


@dataclass(frozen=True, kw_only=True)
class SharedExpert:
    """The one that every token takes."""

    mlp: Mlp
    gate: Matrix | None  # to one output, whose sigmoid multiplies the MLP's
    out_norm: Norm | None

    def __call__(self, kernels: Kernels, x: Array) -> Array:
        out = kernels.linear(self.mlp.hidden(kernels, x), self.mlp.down)
        out = _normed(kernels, out, self.out_norm)
        if self.gate is not None:
            out *= kernels.activate(kernels.linear(x, self.gate, self.mlp.norm), "sigmoid")
        return out


@dataclass(frozen=True, kw_only=True)
class Mixture:
    router_norm: Norm
    router: Matrix
    norm: Norm
    experts: Experts
    out_norm: Norm | None  # before the shared one joins them
    shared: SharedExpert | None

    def add_to(self, kernels: Kernels, x: Array, out_norm: Norm | None, scale: float) -> None:
        scores = kernels.linear(x, self.router, self.router_norm)
        if not (self.out_norm or self.shared or out_norm):
            kernels.add_experts(x, self.norm, scores, self.experts, scale)
            return
        out = kernels.mix_experts(x, self.norm, scores, self.experts)
        out = _normed(kernels, out, self.out_norm)
        if self.shared:
            out += self.shared(kernels, x)
        x += _normed(kernels, out, out_norm) * scale


def _normed(kernels: Kernels, x: Array, norm: Norm | None) -> Array:
    return kernels.norm(x, norm) if norm else x
