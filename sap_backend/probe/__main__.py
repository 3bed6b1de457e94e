import sys

from sap_backend.probe import is_serving

if len(sys.argv) != 2:
    sys.exit("Give one address: HOST:PORT or unix:PATH.")
sys.exit(not is_serving(sys.argv[1]))
