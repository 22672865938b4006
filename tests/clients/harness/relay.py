import socket
import socketserver
import threading
import time
from contextlib import suppress

from harness import PATIENCE_S, resp, wait_until


class Relay(socketserver.ThreadingTCPServer):
    """Stands between a client and the proxy, records its commands, and spoils chosen ones.

    `faults` maps a command's name to one of the functions below, which runs in place of sending it.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, proxy):
        super().__init__(("127.0.0.1", 0), Link)
        self.proxy = proxy
        self.url = f"redis://127.0.0.1:{self.server_address[1]}"
        self.commands = []
        self.faults = {}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def sent(self, name):
        return [command for command in self.commands if command[0] == name]

    def close(self):
        self.shutdown()
        self.server_close()


class Link(socketserver.StreamRequestHandler):
    def handle(self):
        self.reply_delay_s = 0
        self.upstream = socket.create_connection(("127.0.0.1", self.server.proxy.port))
        threading.Thread(target=self.pass_replies, daemon=True).start()
        with self.upstream, suppress(EOFError, OSError):
            try:
                while True:
                    self.pass_command()
            finally:
                self.upstream.shutdown(socket.SHUT_RDWR)

    def pass_command(self):
        command = [word.decode() for word in resp.read(self.rfile)]
        self.server.commands.append(command)
        self.server.faults.get(command[0], forward)(self, resp.encode(command))

    def pass_replies(self):
        with suppress(OSError):
            while data := self.upstream.recv(65536):
                time.sleep(self.reply_delay_s)
                self.connection.sendall(data)


def forward(link, request):
    link.upstream.sendall(request)


def hang_up(_link, _request):
    raise EOFError


def ignore(_link, _request):
    pass


def delay_reply(seconds):
    def fault(link, request):
        link.reply_delay_s = seconds
        forward(link, request)

    return fault


def withhold_reply(link, request):
    link.reply_delay_s = PATIENCE_S
    forward(link, request)


def lose_first_reply(has_run):
    """The command runs, and then the connection drops. Repeats get through."""
    is_first = iter([True])

    def fault(link, request):
        if not next(is_first, False):
            return forward(link, request)
        withhold_reply(link, request)
        wait_until(has_run, "the command has run")
        raise EOFError

    return fault
