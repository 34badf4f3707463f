version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  # Google's API conventions return the resource itself, and a stream's messages are not requests.
  except: [RPC_REQUEST_RESPONSE_UNIQUE, RPC_REQUEST_STANDARD_NAME, RPC_RESPONSE_STANDARD_NAME]
breaking:
  use: [FILE]
