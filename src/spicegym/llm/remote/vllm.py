"""vLLM's token and development routes, as of 0.36."""

import contextlib
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

import httpx

from spicegym.concurrency import gather
from spicegym.llm.remote.chat_model import UNTRUNCATED
from spicegym.llm.remote.endpoint import RefusedError
from spicegym.llm.remote.engine import Completion, Engine, Job, Part, WrongWeightsError

_GENERATE = "/inference/v1/generate"
_MISSING_LOGPROB = -9999.0


class VLLM(Engine):
    api_key = admin_key = "VLLM_API_KEY"
    flags_hint = (
        "VLLM_SERVER_DEV_MODE=1, VLLM_USE_RUST_FRONTEND=0 and --logprobs-mode processed_logprobs, "
        "and for LoRA VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 and --enable-lora --max-lora-rank RANK"
    )

    async def _generate(self, job: Job, request_id: str) -> Completion:
        sampling = {
            **UNTRUNCATED,
            "max_tokens": job.limit,
            "temperature": job.temperature,
            "top_p": job.top_p,
            "seed": job.seed % 2**31,
            "logprobs": 0,
            "stop_token_ids": sorted(job.stop_ids),
            "stop": list(job.stop),
        }
        answer = await self._run(job.prompt, sampling, request_id=request_id)
        with self.endpoint.reading(_GENERATE):
            choice = answer["choices"][0]
            entries = (choice["logprobs"] or {}).get("content") or ()
            logprobs = tuple(entry["logprob"] for entry in entries if entry["logprob"] != _MISSING_LOGPROB)
            labels = [span["version"] for span in choice.get("weight_versions") or ()]
            ids, ending = tuple(choice["token_ids"] or ()), choice["finish_reason"]
        return Completion(ids, logprobs, ending, frozenset(labels or [await self.read_label()]))

    async def score(self, ids: Sequence[int]) -> list[float]:
        answer = await self._run(ids, {"max_tokens": 1, "temperature": 0, "prompt_logprobs": 0})
        with self.endpoint.reading(_GENERATE):
            pairs = zip(ids[1:], answer["prompt_logprobs"][1:], strict=True)
            return [float(entry[str(token)]["logprob"]) for token, entry in pairs]

    async def read_label(self) -> str:
        with self.endpoint.reading("/weight_info"):
            return str((await self._get("/weight_info"))["weight_version"])

    async def abort(self, request_id: str) -> None:
        body = {"request_ids": [f"generate-tokens-{request_id}"]}
        await self.endpoint.send("POST", "/inference/v1/abort_requests", body, self.api_key)

    async def flush_cache(self) -> None:
        await self._order("/reset_prefix_cache")

    async def load_weights(self, folder: str, label: str) -> None:
        async with self._updating(label):
            await self._order(
                "/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": folder}}
            )

    async def load_adapter(self, folder: str, name: str) -> None:
        await self._order("/v1/load_lora_adapter", {"lora_name": name, "lora_path": folder})

    async def unload_adapter(self, name: str) -> None:
        await self._order("/v1/unload_lora_adapter", {"lora_name": name})

    async def release_memory(self) -> None:
        await self._order("/sleep?level=1&mode=wait")

    async def resume_memory(self) -> None:
        await self._order("/wake_up")

    async def recover(self) -> None:
        await self._attempt("/wake_up")
        await self._attempt("/resume")

    async def count_workers(self) -> int:
        with self.endpoint.reading("/get_world_size"):
            return int((await self._get("/get_world_size"))["world_size"])

    async def nccl_version(self) -> str | None:
        with contextlib.suppress(httpx.HTTPError, ValueError, LookupError):
            # One attempt: where it cannot list its packages, as without pip, it answers 500.
            answer = await self.endpoint.send("GET", "/server_info", None, self.api_key)
            packages = str(answer.json()["system_env"]["pip_packages"])
            found = set(re.findall(r"nvidia[-_]nccl[-_]cu\d+==(\d+\.\d+\.\d+)", packages))
            return found.pop() if len(found) == 1 else None
        return None

    async def join_broadcast(self, host: str, port: int, size: int, name: str, backend: str) -> None:
        group = {"master_address": host, "master_port": port, "rank_offset": 1, "world_size": size}
        await self._order("/init_weight_transfer_engine", {"init_info": group})

    async def leave_broadcast(self, name: str) -> None:
        await self._order("/shutdown_weight_transfer_engine")

    async def receive_weights(self, name: str, parts: Iterable[Part], label: str) -> None:
        async with self._updating(label):
            await self._order("/start_weight_update")
            for manifest, send in parts:
                tensors = {"names": manifest.names, "dtype_names": manifest.dtypes, "shapes": manifest.shapes}
                await gather([self._order("/update_weights", {"update_info": tensors}, once=True), send()])
            await self._order("/finish_weight_update", {"weight_version": label})

    @contextlib.asynccontextmanager
    async def _updating(self, label: str) -> AsyncIterator[None]:
        """New weights neither clear the prefix cache nor set a label by themselves."""
        await self._order("/pause?mode=wait")
        try:
            yield
            await self.flush_cache()
            await self._order("/update_weight_version", {"new_version": label})
        finally:
            await self._order("/resume")

    async def _run(self, ids: Sequence[int], sampling: dict[str, Any], **fields: Any) -> Any:
        body = {"token_ids": list(ids), "sampling_params": sampling, "model": self.adapter, **fields}
        try:
            return await self.endpoint.call(_GENERATE, body, key=self.api_key)
        except RefusedError as error:
            if self.adapter and error.status == 404:
                raise WrongWeightsError(str(error)) from None
            raise
