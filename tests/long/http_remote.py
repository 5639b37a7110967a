"""Serve the working folder as a DVC remote, at the address and port on the command line."""

import sys
import uuid
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Remote(SimpleHTTPRequestHandler):
    def do_POST(self):
        path, partial = Path(self.translate_path(self.path)), Path(uuid.uuid4().hex)
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            while size := int(self.rfile.readline(), 16):  # DVC uploads in chunks
                file.write(self.rfile.read(size))
                self.rfile.readline()
        self.rfile.readline()
        partial.replace(path)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Remote).serve_forever()
