"""moto's imitation of AWS, whose S3 fails on cue: aws_server.py ADDRESS PORT.

The file /shared/s3-fault holds the cue. With `down`, every request fails. With `flaky`, every
third one does, alternately before and after it has been carried out.
"""

import logging
import sys
from itertools import count
from pathlib import Path

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple
from werkzeug.wrappers import Response

CUE, FAILURES = Path("/shared/s3-fault"), Path("/shared/s3-failures")
moto, requests = DomainDispatcherApplication(create_backend_app), count()


def application(environ, start_response):
    cue, number = CUE.read_text() if CUE.exists() else "", next(requests)
    if not (cue == "down" or (cue == "flaky" and number % 3 == 0)):
        return moto(environ, start_response)
    if cue == "flaky" and number % 2:
        list(moto(environ, lambda *_: None))
    with FAILURES.open("a") as log:
        print(cue, environ["REQUEST_METHOD"], file=log)
    error = "<Error><Code>InternalError</Code><Message>Please try again.</Message></Error>"
    return Response(error, 500, mimetype="application/xml")(environ, start_response)


logging.getLogger("werkzeug").setLevel(logging.ERROR)
run_simple(sys.argv[1], int(sys.argv[2]), application, threaded=True)
