"""A slow network on loopback."""

import asyncio
import contextlib
import socket
import threading


@contextlib.contextmanager
def delaying_relay(target, seconds):
    """Each byte arrives that much later, both ways. Yields its address, and the first MB."""
    loop, seen = asyncio.new_event_loop(), bytearray()

    async def carry(reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(2**20):
                seen.extend(data[: 10**6 - len(seen)])
                loop.call_later(seconds, writer.write, data)
        loop.call_later(seconds, writer.close)

    async def attend(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*target.split(":"))
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = loop.run_until_complete(asyncio.start_server(attend, sock=listener))
        threading.Thread(target=loop.run_forever, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", seen
        loop.call_soon_threadsafe(server.close)
