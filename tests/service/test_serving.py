import asyncio
import socket

from jobtrail.schemas.settings import WebSettings
from jobtrail.service.serving import listen


async def test_an_answer_does_not_wait_for_the_client_to_acknowledge_its_headers():
    listener, _ = listen(WebSettings(port=0))
    accepted = asyncio.Queue()
    async with await asyncio.start_server(lambda _, writer: accepted.put_nowait(writer), sock=listener):
        with socket.create_connection(listener.getsockname()):
            writer = await accepted.get()
            sends_at_once = writer.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            writer.close()
    assert sends_at_once
