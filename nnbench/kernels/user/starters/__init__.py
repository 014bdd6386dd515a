"""Small correct kernels to start from, for `nnbench new`."""

from typing import NamedTuple


class Starter(NamedTuple):
    backend: str
    suffix: str
    template: str


OPS = ("matmul", "conv", "softmax", "elementwise")
LANGUAGES = {
    "opencl": Starter("opencl", ".cl", "c.j2"),
    "glsl": Starter("vulkan", ".comp", "c.j2"),
    "cuda": Starter("cuda", ".cu", "c.j2"),
    "wgsl": Starter("webgpu", ".wgsl", "wgsl.j2"),
    "triton": Starter("torch", ".py", "triton.j2"),
    "torch": Starter("torch", ".py", "torch.j2"),
}


def files(op: str, language: str) -> dict[str, str]:
    """Returns the kernel file and then its source, by name."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="%",
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    starter, name = LANGUAGES[language], f"my_{op}"
    values = {"op": op, "language": language, "name": name, "starter": starter}
    wanted = {f"{name}.yaml": "kernel.yaml.j2", name + starter.suffix: starter.template}
    return {file: templates.get_template(each).render(values).lstrip() for file, each in wanted.items()}
