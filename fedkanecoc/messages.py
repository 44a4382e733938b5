"""What passes between the server and a client. Flower carries it in records of these names.

Roll call (query)   back   ROLL      `partition-id` and `num-partitions` of the node
Sums (query.sums)   out    CONFIG    `settings` and `spec` as JSON, and the `question`
                           FROZEN    the filter bank, as far as it is fitted
                           ARRAYS    what the question takes as given
                    back   ARRAYS    the sums
Training (train)    out    CONFIG    `settings`, `spec`, `server-round`, the `bits` to train,
                                     `class-weights`, and perhaps an `objective` with the
                                     `memory-round` that it goes on from
                           FROZEN    the filter bank
                           ARRAYS    the weights of those bits, the bit as first axis
                           MEMORY    the mean of the clients' memories, if the objective has any
                    back   ARRAYS    the trained weights; or CHANGE, their change in float16
                           MEMORY    the change of its memory
                           CONFIG    `fingerprint` of the spec that they were trained under
                           METRICS   `num-examples`, `loss`, and `bit-weights`, one per bit
"""

ROLL = "roll"
CLIENT, CLIENT_COUNT = "partition-id", "num-partitions"

SUMS = "sums"

ARRAYS, CHANGE, FROZEN, MEMORY = "arrays", "change", "frozen", "memory"

CONFIG = "config"
SETTINGS, SPEC, ROUND, FINGERPRINT = "settings", "spec", "server-round", "fingerprint"
QUESTION, BITS, OBJECTIVE, MEMORY_ROUND = "question", "bits", "objective", "memory-round"
CLASS_WEIGHTS = "class-weights"

METRICS = "metrics"
EXAMPLES, LOSS, BIT_WEIGHTS = "num-examples", "loss", "bit-weights"
