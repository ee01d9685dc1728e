"""A π0 or PaliGemma checkpoint in a folder or on the hub, in the layout of transformers or of LeRobot."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors

from ravla.config import BackboneConfig
from ravla.core.errors import CheckpointError

PI0, CONFIG = "pi0", "config.json"
PALIGEMMA = "google/paligemma-3b-pt-224"
TOKENIZER_FILES = ["tokenizer*", "added_tokens.json", "special_tokens_map.json"]
FILES = [CONFIG, "model*.safetensors*", "policy_*", "processor_config.json", *TOKENIZER_FILES]
GEMMAS = {  # LeRobot names the two Gemma stacks; in all else they are transformers' defaults for π0
    "gemma_300m": {"hidden_size": 1024, "intermediate_size": 4096},
    "gemma_2b": {"hidden_size": 2048, "intermediate_size": 16384},
}
SHARED_SETTINGS = ("chunk_size", "max_state_dim", "max_action_dim", "num_inference_steps", "min_period", "max_period")
UNUSED = "model.dit.embed_tokens.weight"  # the expert reads no words
WORD_TABLE = "paligemma_with_expert.paligemma.model.language_model.embed_tokens.weight"
_HUB_ID = re.compile(r"(?P<repo>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")


def is_release(source: str | Path) -> bool:
    """Whether `source` names someone else's checkpoint, and not one of ravla's."""
    return os.path.isfile(Path(source).expanduser() / CONFIG) or _on_hub(source) is not None  # noqa: PTH113


@dataclass(frozen=True)
class Release:
    source: str  # an absolute path, or a hub id with its commit
    folder: Path
    settings: dict[str, Any]  # config.json

    @classmethod
    def find(cls, source: str | Path, kinds: tuple[str, ...] = (PI0,)) -> "Release":
        """The checkpoint in a folder, or at OWNER/NAME[@REVISION] on the hub. Its model must be one of `kinds`."""
        hub = _on_hub(source)
        folder = _download(hub["repo"], hub["revision"], [CONFIG]) if hub else Path(source).expanduser().resolve()
        if not (folder / CONFIG).is_file():
            raise CheckpointError(
                f"There is no {' or '.join(kinds)} checkpoint at {source}: expected a folder with {CONFIG}, or a hub "
                "id. If it has moved, add backbone.source=FOLDER to the command."
            )
        release = cls(f"{hub['repo']}@{folder.name}" if hub else str(folder), folder, read_json(folder / CONFIG))
        if release.kind not in kinds:
            raise CheckpointError(f"{source} holds a model of type {release.kind!r}; expected {' or '.join(kinds)}.")
        if hub:
            _download(hub["repo"], folder.name, FILES)
        return release

    @property
    def kind(self) -> str:
        return str(self.settings.get("type", self.settings.get("model_type")))

    @property
    def from_lerobot(self) -> bool:
        return "type" in self.settings

    def architecture(self) -> Any:
        """The model's configuration, as transformers has it."""
        from transformers import PaliGemmaConfig, PI0Config

        try:
            settings = self._translated() if self.from_lerobot else self.settings
            return (PI0Config if self.kind == PI0 else PaliGemmaConfig).from_dict(settings)
        except Exception as error:  # transformers' validation has error classes of its own
            raise CheckpointError(f"{self.folder / CONFIG} does not describe a {self.kind}: {error!r}") from error

    def _translated(self) -> dict[str, Any]:
        from transformers import PI0Config

        settings, full = self.settings, PI0Config().to_dict()
        full["vlm_config"]["text_config"] |= GEMMAS[settings.get("paligemma_variant", "gemma_2b")]
        full["vlm_config"]["vision_config"]["image_size"] = settings.get("image_resolution", [224])[0]
        full["dit_config"] |= GEMMAS[settings.get("action_expert_variant", "gemma_300m")]
        given = (*SHARED_SETTINGS, "dtype", "vlm_config", "dit_config")  # the last two give sizes that have no name
        return full | {key: settings[key] for key in given if key in settings}

    def backbone(self) -> BackboneConfig:
        """A π0's backbone: the embeddings that go into its language layers, at its own resolution."""
        return BackboneConfig(PI0, self.architecture().vlm_config.vision_config.image_size, 0, source=self.source)

    def revision(self) -> str:
        """A hash of the weights, wherever they lie."""
        digest = hashlib.sha256()
        for path in self._weight_files():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:16]

    def model(self, dtype: Any = None) -> Any:
        """transformers' model, whole or not at all; by default in the precision that its configuration names."""
        from transformers import PaliGemmaModel, PI0ForConditionalGeneration

        config = self.architecture()
        try:
            # Attention is named here because a configuration may name a kernel to download and run.
            model, report = (PI0ForConditionalGeneration if self.kind == PI0 else PaliGemmaModel).from_pretrained(
                self.folder,
                config=config,
                dtype=dtype or "auto",
                attn_implementation="sdpa",
                use_safetensors=True,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        except Exception as error:  # safetensors, torch and transformers each fail in their own way
            raise CheckpointError(f"Cannot read the weights of {self.source}: {error} Copy them again.") from error
        faults = {"lacks": report["missing_keys"], "has the wrong size for": [k[0] for k in report["mismatched_keys"]]}
        for fault, names in faults.items():
            if found := sorted(set(names) - {UNUSED}):
                raise CheckpointError(
                    f"{self.source} {fault} {len(found)} weight(s): {', '.join(found[:5])}. Expected all that its "
                    f"{CONFIG} describes; copy or download it again."
                )
        self._prefer_word_table(model)
        return model.eval().requires_grad_(False)

    def _prefer_word_table(self, model: Any) -> None:
        """transformers reads the word embeddings from LeRobot's `lm_head`. Newer LeRobot saves both and trains only
        the embeddings, which leaves that copy stale."""
        for path in self._weight_files():
            with safetensors.safe_open(path, "pt") as file:
                for name in filter(lambda name: name.endswith(WORD_TABLE), file.keys()):
                    table = model.get_input_embeddings().weight
                    table.data = file.get_tensor(name).to(table.dtype)

    def _weight_files(self) -> list[Path]:
        return sorted(self.folder.glob("model*.safetensors"))

    def tokenizer(self) -> Any:
        """The one saved with the checkpoint, or else the one that it names."""
        from transformers import AutoTokenizer

        saved = [place for place in (self.folder, self.folder / "tokenizer") if any(place.glob("tokenizer*.json"))]
        name = saved[0] if saved else self.settings.get("text_tokenizer_name", PALIGEMMA)
        if saved and not any((name / file).is_file() for file in ("tokenizer.json", "tokenizer.model")):
            raise CheckpointError(f"{name} has a tokenizer's settings but no tokenizer.json. Copy it again.")
        try:
            return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except Exception as error:
            raise CheckpointError(
                f"Cannot load the tokenizer {name} for {self.source}: {str(error).partition(chr(10))[0]} PaliGemma's "
                "needs its licence accepted and `hf auth login`; or put its files in the checkpoint's folder."
            ) from error

    def facts(self) -> dict[str, Any]:
        """What `ravla inspect` shows. No weight is read."""
        config, size = self.architecture(), sum(path.stat().st_size for path in self._weight_files())
        facts = {"model": self.kind, "layout": "LeRobot" if self.from_lerobot else "transformers", "bytes": size}
        return facts | {key: getattr(config, key) for key in SHARED_SETTINGS[:4]}


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise CheckpointError(f"Cannot read {path}: {error}. Copy or download it again.") from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} holds a {type(content).__name__}; expected a JSON object.")
    return content


def _on_hub(source: str | Path) -> re.Match[str] | None:
    """OWNER/NAME is a path, perhaps mistyped, if there is a folder OWNER here."""
    match = _HUB_ID.fullmatch(source) if isinstance(source, str) else None
    return match if match and not os.path.exists(match["owner"]) else None  # noqa: PTH110  it never raises


def _download(repo: str, revision: str | None, files: list[str]) -> Path:
    import huggingface_hub

    try:
        return Path(str(huggingface_hub.snapshot_download(repo, revision=revision, allow_patterns=files)))
    except Exception as error:  # the client's errors, and those of its HTTP library, share no base
        reason = str(error).partition("\n")[0].rstrip(". ")
        raise CheckpointError(
            f"There is no checkpoint at {repo}, and the Hugging Face Hub did not supply one ({reason}). "
            "Check the path or the id and the connection; a private or gated model needs `hf auth login`."
        ) from error
