from sap_backend.commands import main

main()
