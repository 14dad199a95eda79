"""
relay.py PORT DELAY: a link from 127.0.0.2:PORT to 127.0.0.1:PORT that delays each way by DELAY
seconds. SIGUSR1 has it print the bytes that have gone up. If there is a file called `cut`, it then
also breaks every connection once as many more bytes have gone up as the file says.
"""

import asyncio
import contextlib
import signal
import sys
from pathlib import Path


class Relay:
    def __init__(self, port, delay):
        self.port, self.delay = port, delay
        self.sent, self.cut_at, self.writers = 0, None, set()

    def report(self):
        if (order := Path("cut")).exists():
            self.cut_at = self.sent + int(order.read_text())
            order.unlink()
        print(f"sent {self.sent}", flush=True)

    def count(self, size):
        self.sent += size
        if self.cut_at is not None and self.sent >= self.cut_at:
            self.cut_at = None
            print(f"cut {len(self.writers) // 2} connections", flush=True)
            for writer in self.writers:
                writer.transport.abort()

    async def carry(self, reader, writer, upward):
        loop, on_the_way = asyncio.get_running_loop(), asyncio.Queue()

        async def deliver():
            while True:
                due, data = await on_the_way.get()
                await asyncio.sleep(due - loop.time())
                if not data or writer.is_closing():
                    return writer.close()
                writer.write(data)

        self.writers.add(writer)
        delivery = asyncio.create_task(deliver())
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                on_the_way.put_nowait((loop.time() + self.delay, data))
                self.count(len(data) if upward else 0)
        on_the_way.put_nowait((loop.time() + self.delay, b""))
        await delivery
        self.writers.discard(writer)

    async def accept(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        await asyncio.gather(
            self.carry(reader, far_writer, upward=True),
            self.carry(far_reader, writer, upward=False),
        )

    async def serve(self):
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, self.report)
        server = await asyncio.start_server(self.accept, "127.0.0.2", self.port)
        print("relaying", flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(Relay(int(sys.argv[1]), float(sys.argv[2])).serve())
