"""What passes between the server and a client. Flower carries it in records of these names.

Roll call (query)   back   ROLL      `partition-id` and `num-partitions` of the node
Training (train)    out    ARRAYS    the weights, the bit as first axis
                           CONFIG    `settings` and `spec` as JSON, and `server-round`
                    back   ARRAYS    the trained weights
                           CONFIG    `fingerprint` of the spec they were trained under
                           METRICS   `num-examples`, `loss`, and `bit-weights`, one per bit
"""

ROLL = "roll"
CLIENT, CLIENT_COUNT = "partition-id", "num-partitions"

ARRAYS = "arrays"

CONFIG = "config"
SETTINGS, SPEC, ROUND, FINGERPRINT = "settings", "spec", "server-round", "fingerprint"

METRICS = "metrics"
EXAMPLES, LOSS, BIT_WEIGHTS = "num-examples", "loss", "bit-weights"
