"""What passes between the server and a client. Flower carries it in records of these names.

Roll call (query)   back   ROLL      `partition-id` and `num-partitions` of a simulated node
Schema (query.schema) out  CONFIG    `settings`, and the `store` for what the client must remember
                    back   CONFIG    the `schema` of a deployed node's data, and what is `left-out`
Sums (query.sums)   out    CONFIG    those, the `spec`, the `question`, the `split` that it is
                                     about, and the `share` of a privacy budget to spend
                           FROZEN    the features, as far as they are fitted
                           ARRAYS    what the question takes as given
                    back   ARRAYS    the sums
                           METRICS   in a private run, what the client has `spent`
Training (train)    out    CONFIG    `settings`, `store`, `spec`, `server-round`, the `bits`,
                                     `class-weights`, and perhaps an `objective` with the
                                     `memory-rounds` to go on from and to keep
                           FROZEN    the filter bank
                           ARRAYS    the weights of those bits, the bit as first axis
                           MEMORY    the mean of the clients' memories, if the objective has any
                    back   ARRAYS    the trained weights; or CHANGE, their change in float16
                           MEMORY    the change of its memory
                           CONFIG    the `server-round` and `fingerprint` of the spec they are for
                           METRICS   `num-examples`, `loss`, and `bit-weights`, one per bit
"""

ROLL = "roll"
CLIENT, CLIENT_COUNT = "partition-id", "num-partitions"

SUMS, SCHEMA, LEFT_OUT = "sums", "schema", "left-out"

ARRAYS, CHANGE, FROZEN, MEMORY = "arrays", "change", "frozen", "memory"

CONFIG = "config"
SETTINGS, SPEC, ROUND, FINGERPRINT = "settings", "spec", "server-round", "fingerprint"
QUESTION, BITS, OBJECTIVE, MEMORY_ROUNDS = "question", "bits", "objective", "memory-rounds"
CLASS_WEIGHTS, STORE, SPLIT, SHARE = "class-weights", "store", "split", "share"

METRICS = "metrics"
EXAMPLES, LOSS, BIT_WEIGHTS, SPENT = "num-examples", "loss", "bit-weights", "spent"

NOT_PRIVATE = "in a private run it answers only with noisy sums"
CANNOT_STORE = "it cannot write what it must remember"
