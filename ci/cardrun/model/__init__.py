"""The job graph, stored records and their codec, store keys, and the state folder's layout."""
