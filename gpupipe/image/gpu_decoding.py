"""JPEGs through nvImageCodec. Whatever it is not given, or gives up on, is decoded on the host."""

from collections.abc import Sequence
from typing import Any

from gpupipe.core.arrays import Array
from gpupipe.devices.cpu.pool import cpu_count
from gpupipe.devices.registry import get_device
from gpupipe.image.formats import Header
from gpupipe.image.jpeg import END


class GpuDecoder:
    def __init__(self, codec: Any, device_name: str) -> None:
        self._codec = codec
        self._device: Any = get_device(device_name)
        index = int(device_name.removeprefix("cuda:"))
        kinds = codec.BackendKind.HW_GPU_ONLY, codec.BackendKind.GPU_ONLY, codec.BackendKind.HYBRID_CPU_GPU
        with self._device.active():
            # Smooth chroma upsampling is what libjpeg does.
            self._decoder = codec.Decoder(
                device_id=index,
                max_num_cpu_threads=cpu_count(),
                backends=[codec.Backend(kind) for kind in kinds],
                options=":fancy_upsampling=1",
            )
        self._params = codec.DecodeParams(apply_exif_orientation=False, color_spec=codec.ColorSpec.SRGB)

    def decode(self, files: Sequence[tuple[bytes, Header]]) -> dict[int, Array]:
        """The pixels of some of the files, by index, ready in the order of the current stream."""
        # The host turns what needs turning, and reports what is cut short: nvJPEG would fill it in.
        chosen = [
            index
            for index, (data, header) in enumerate(files)
            if header.plain_jpeg and header.orientation == 1 and data.endswith(END)
        ]
        if not chosen:
            return {}
        with self._device.active():
            streams = [self._codec.CodeStream(bytes(files[index][0])) for index in chosen]
            images = self._decoder.decode(streams, params=self._params, cuda_stream=self._device.current_stream().ptr)
            return {
                index: self._device.xp.from_dlpack(image)
                for index, image in zip(chosen, images, strict=True)
                if image is not None and tuple(image.shape) == (*files[index][1].stored, 3)
            }


def open_decoder(device_name: str) -> GpuDecoder | None:
    try:
        from nvidia import nvimgcodec
    except ImportError:
        return None
    return GpuDecoder(nvimgcodec, device_name)
