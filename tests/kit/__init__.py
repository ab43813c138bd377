"""What every Python suite shares: servers, databases, a proxy, a pooler, and waiting."""
