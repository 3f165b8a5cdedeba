"""Fetch bytes from web servers and object storage.

=============  =========================================================================
``address``    The address of a remote file, which never shows its signature or password.
``stores``     Connects to a server or a bucket, with the credentials of the environment.
``fetching``   Fetches a file or a part of it, lists a bucket, and words the failures.
``stream``     A remote file that is read like a local one, and must not change meanwhile.
=============  =========================================================================

The library that does the work, obstore, is imported only when something is fetched.
"""
