"""nerfstudio's own cameras, rays and samplers, on its base class and on ours."""

import dataclasses
import importlib
import sys
import types

import pytest
import torch
from nerfstudio.utils import tensor_dataclass

import batchtree.torch

pytestmark = pytest.mark.filterwarnings("ignore:Using a non-tuple sequence", "ignore:`torch.jit.script`")

MODULES = ["cameras.cameras", "cameras.rays", "model_components.ray_samplers", "model_components.renderers"]


def imported_on(base):
    """Fresh copies of nerfstudio's modules, with their names together."""
    before = set(sys.modules)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tensor_dataclass, "TensorDataclass", base)
        # These two large packages are imported for the viewer alone, so they are empty here.
        for name in ("cv2", "viser", "viser.transforms"):
            patch.setitem(sys.modules, name, types.ModuleType(name))
        modules = [importlib.import_module(f"nerfstudio.{name}") for name in MODULES]
    for name in set(sys.modules) - before:
        if name.startswith("nerfstudio."):
            del sys.modules[name]
    return types.SimpleNamespace(**{name: value for each in modules for name, value in vars(each).items()})


@pytest.fixture(scope="module")
def both():
    ours, theirs = map(imported_on, (batchtree.torch.TensorDataclass, tensor_dataclass.TensorDataclass))
    assert issubclass(ours.RaySamples, batchtree.torch.TensorDataclass)
    assert not issubclass(theirs.Cameras, batchtree.torch.TensorDataclass)
    return ours, theirs


def cameras(ns, kind="PERSPECTIVE"):
    return ns.Cameras(
        torch.eye(4)[:3] + torch.rand(4, 3, 4) / 10,
        torch.rand(4, 1) + 5,
        5.0,
        3.0,
        2.0,
        width=6,
        height=4,
        distortion_params=torch.rand(6) / 100,
        camera_type=ns.CameraType[kind],
        times=torch.rand(4),
        metadata={"exposure": torch.rand(4, 1), "more": {"gain": torch.rand(4, 2)}, "scene": "garden"},
    )


def rays(ns):
    bundle = cameras(ns).generate_rays(1).get_row_major_sliced_ray_bundle(3, 11)
    bundle.nears, bundle.fars = torch.full((8, 1), 0.5), torch.full((8, 1), 4.0)
    return bundle


def rescaled(ns):
    result = cameras(ns).to("cpu")
    result.rescale_output_resolution(0.5)
    return result, result[1:].generate_rays(0), result.get_intrinsics_matrices()


def rendered(ns):
    bundle, weight = rays(ns), torch.ones(3, requires_grad=True)
    sampler = ns.ProposalNetworkSampler((6, 5), 4, 2)
    samples, weights, levels = sampler(bundle, [lambda x: (x * weight).norm(dim=-1, keepdim=True)] * 2)
    positions = samples.frustums.get_positions() * weight
    final = samples.get_weights(positions.norm(dim=-1, keepdim=True))
    colours = ns.RGBRenderer("white")(positions.sigmoid(), final)
    colours.sum().backward()
    return samples, weights, levels, colours, ns.DepthRenderer()(final, samples), weight.grad


def surface(ns):
    sampler = ns.NeuSSampler(num_samples=6, num_samples_importance=4, num_upsample_steps=2)
    return sampler(rays(ns), sdf_fn=lambda x: x.frustums.get_start_positions().norm(dim=-1, keepdim=True) - 2)


PROGRAMS = {
    "cameras": lambda ns: (
        cameras(ns)[2],
        cameras(ns).reshape((2, 2))[:, 1],
        cameras(ns)[torch.tensor([3, 0])],
    ),
    "image": lambda ns: cameras(ns).generate_rays(2),
    "fisheye": lambda ns: cameras(ns, "FISHEYE").generate_rays(torch.tensor([[0], [3]])),
    "pixels": lambda ns: cameras(ns).generate_rays(torch.tensor([[0], [3], [1]]), torch.rand(3, 2) * 4),
    "grid": lambda ns: cameras(ns).reshape((2, 2)).generate_rays(torch.tensor([[1, 0]]), torch.ones(1, 2)),
    "rescaled": rescaled,
    "uniform": lambda ns: ns.UniformSampler(5)(rays(ns))[2:, 1].flatten(),
    "blob": lambda ns: ns.LogSampler(5)(rays(ns)).frustums.get_gaussian_blob(),
    "rendered": rendered,
    "surface": surface,
}


def plain(value):
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return type(value).__name__, getattr(value, "shape", None), plain(fields)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, torch.Tensor):
        return value.dtype, value.requires_grad, value.tolist()
    return "a function" if callable(value) else value


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_the_same_on_either_base(both, name):
    def run(ns):
        torch.manual_seed(0)
        return plain(PROGRAMS[name](ns))

    ours, theirs = map(run, both)
    assert ours == theirs
