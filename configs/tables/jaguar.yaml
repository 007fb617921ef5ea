# Failures in 10^9 hours of one DDR2 chip. Copy this file to use other figures.
source: "Jaguar's DDR2: Sridharan and Liberty, SC'12, as given in FaultSim's source"
bit: {transient: 14.2, permanent: 18.6}
word: {transient: 1.4, permanent: 0.3}
column: {transient: 1.4, permanent: 5.6}
row: {transient: 0.2, permanent: 8.2}
bank: {transient: 0.8, permanent: 10.0}
multi-bank: {transient: 0.3, permanent: 1.4}
multi-rank: {transient: 0.9, permanent: 2.8}
